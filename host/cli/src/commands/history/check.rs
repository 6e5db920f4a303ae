//! Runs the policy's checks in the sandbox before an apply.

use std::sync::Arc;

use pi_sbx_base::Problem;
use pi_sbx_base::text::short_command;
use pi_sbx_engine::Job;
use pi_sbx_history::{History, Manifest};

use crate::commands::scene::Scene;

/// Refuses if a check fails on the `merged` files and passes on the `project` as it is. Returns what to say of
/// one that fails on both.
pub async fn run(
    scene: &Scene,
    job: &Job,
    checks: &[String],
    merged: &Arc<Manifest>,
    project: &Arc<Manifest>,
) -> Result<Vec<String>, Problem> {
    let mut notes = Vec::new();
    for check in checks {
        let run_on = async |files: &Arc<Manifest>| {
            let files = files.clone();
            let ran = match job.run(move |history| history.lend_copy(&files)).await {
                Ok(()) => scene.recorder.run_in_copy(check).await,
                Err(problem) => Err(problem),
            };
            job.run(History::give_copy_back).await.and(ran)
        };
        let (command, stop) =
            (short_command(check), if scene.is_in_session() { " `/sbx on` interrupts it." } else { "" });
        scene.context().frontend.inform(format!("Running `{command}` on the merged files.{stop}"));
        let (code, output) = run_on(merged).await?;
        if code == 0 {
            continue;
        }
        if run_on(project).await?.0 == 0 {
            let what = format!(
                "Nothing was applied: `{command}` passes on the project, and fails with these changes (exit code {code})."
            );
            return Err(Problem::new(what, "Ask the agent to mend that, then apply again.").quoting(&output));
        }
        notes.push(format!("`{command}` fails, with these changes and without them."));
    }
    Ok(notes)
}
