//! `apply`: brings a copy's changes into the project.

use std::ffi::OsString;
use std::sync::Arc;

use clap::Args;
use pi_sbx_base::Problem;

use pi_sbx_history::{CopyInfo, Review};

use super::consent::{self, Consent, confirm};
use super::diff::stale_note;
use super::listing::{self, count, names};
use super::{check, operands};
use crate::commands::scene::{Outcome, Scene};

const MAX_NAMED: usize = 10;

#[derive(Args)]
pub struct Arguments {
    /// A copy's id, and then the paths to apply [default: the only copy with unapplied work, whole]
    #[arg(value_name = "COPY | PATH")]
    words: Vec<OsString>,
    #[command(flatten)]
    consent: Consent,
}

impl Arguments {
    pub async fn choose_copy(&mut self, scene: &Scene) -> Result<CopyInfo, Problem> {
        scene.recorder.configure(None).await?;
        operands::choose_copy(scene, operands::take_copy(scene, &mut self.words)).await
    }
}

pub async fn run(
    scene: &Scene,
    copy: CopyInfo,
    Arguments { words, consent }: Arguments,
) -> Result<Outcome, Problem> {
    let (paths, checks) = (operands::paths(scene, &words)?, scene.recorder.checks()?);
    let named = paths.clone();
    let review = scene.recorder.job().await.run(move |history| history.review(&named)).await?;

    let mut notes: Vec<_> = stale_note(scene, &copy).into_iter().chain(listing::held(&review)).collect();
    if let Some(path) =
        paths.iter().find(|path| !review.all_changes().any(|change| change.path.is_within(path)))
    {
        let what = format!("Nothing was applied: the copy has no change at {}.", listing::name(path));
        return Err(Problem::new(what, format!("`{}` shows its changes.", scene.command("diff"))));
    }
    let outcome = |text: &str, notes: Vec<String>, is_partial| {
        Ok(Outcome {
            text: [vec![text.to_owned()], notes].concat().join("\n"),
            is_partial,
            ..Outcome::default()
        })
    };
    if review.changes.is_empty() {
        let is_partial = !notes.is_empty();
        return outcome("There is nothing to apply.", notes, is_partial);
    }
    if consent.yes && !review.unreviewed.is_empty() {
        let what = format!(
            "Nothing was applied, because these differ from what the last diff showed: {}.",
            names(&review.unreviewed)
        );
        return Err(Problem::new(what, format!("Run `{}` again.", scene.command("diff"))));
    }
    let source = if scene.is_in_session() { String::new() } else { format!(" from copy {}", copy.id) };
    let title =
        format!("Apply {} to the project{source}?", count(listing::rows(&review.changes).len(), "change"));
    if !confirm(scene, consent.yes, title, question(&review, &notes)).await? {
        return outcome("Nothing was applied.", Vec::new(), true);
    }
    let mut consents = Vec::new();
    for (risk, paths) in &review.risks {
        match consent.allows(scene, *risk, paths).await? {
            true => consents.push(*risk),
            false => notes.push(format!(
                "{} `{}` consents to that.",
                consent::declined(*risk, paths),
                consent::option(&[*risk])
            )),
        }
    }
    let (result, is_partial) = (Arc::new(review.result(&consents)), !notes.is_empty());
    let changes = review.project.changes_to(&result);
    if changes.is_empty() {
        return outcome("Nothing was applied.", notes, true);
    }
    let job = scene.recorder.job().await;
    notes.extend(check::run(scene, &job, &checks, &result, &review.project).await?);
    job.run(move |history| history.apply(&review, &result)).await?;
    let files = listing::summary(&changes, MAX_NAMED);
    outcome(&format!("Applied {files}. `{}` takes it back.", scene.command("undo")), notes, is_partial)
}

fn question(review: &Review, notes: &[String]) -> String {
    let unreviewed = (!review.unreviewed.is_empty())
        .then(|| format!("These differ from what the last diff showed: {}.", names(&review.unreviewed)));
    let risks = review.risks.iter().map(|(risk, paths)| consent::announced(*risk, paths));
    let lines = unreviewed
        .into_iter()
        .chain([listing::lines(&review.changes)])
        .chain(risks)
        .chain(notes.iter().cloned());
    lines.collect::<Vec<_>>().join("\n")
}
