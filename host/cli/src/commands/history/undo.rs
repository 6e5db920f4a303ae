//! `undo` and `redo`, and their offer after a move in Pi's session tree.

use std::num::NonZeroUsize;
use std::sync::Arc;

use clap::Args;
use pi_sbx_base::Problem;
use pi_sbx_history::{Direction, Preview, Reversal, Risk, Steps, Turn};
use serde::Deserialize;

use super::consent::{self, Consent, confirm};
use super::listing::{self, count, names};
use crate::commands::scene::{Outcome, Scene};

const COVERAGE: &str =
    "Ignored files, files over the size limit and those that the policy hides are not covered.";
/// The limits on the paths that the user and the model are told of afterwards.
const MAX_NAMED: usize = 10;
const MAX_TOLD: usize = 100;

#[derive(Args)]
pub struct Arguments {
    /// How many turns
    #[arg(default_value = "1")]
    turns: NonZeroUsize,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(
    scene: &Scene,
    direction: Direction,
    Arguments { turns, consent }: Arguments,
) -> Result<Outcome, Problem> {
    let Some(reversal) = plan(scene, Steps::Last(direction, turns.get())).await? else {
        let fix = match direction {
            Direction::Redo => "It takes back an undo.",
            Direction::Undo if scene.is_in_session() && !scene.recorder.is_recording() => {
                "This session takes no checkpoints: that needs a sandbox that can write the project, and checkpoints.enabled."
            }
            Direction::Undo => "No turn that is still kept has changed a file that checkpoints cover.",
        };
        return Err(Problem::new(format!("There is nothing to {}.", verb(direction)), fix));
    };
    let title =
        format!("{} {}?", if direction == Direction::Undo { "Undo" } else { "Redo" }, subject(&reversal));
    Ok(carry_out(scene, reversal, title, &consent, true)
        .await?
        .unwrap_or("Nothing was changed.".to_owned().into()))
}

/// `branches` has the ids of the entries that were left and entered, as JSON.
pub async fn offer(scene: &Scene, branches: &str) -> Result<Outcome, Problem> {
    #[derive(Deserialize)]
    struct Branches {
        left: Vec<String>,
        entered: Vec<String>,
    }
    let Branches { left, entered } = serde_json::from_str(branches).expect("the extension sends this form");
    let title = "Bring the files to this point of the conversation too?".into();
    let outcome = match plan(scene, Steps::Branches { left, entered }).await? {
        // The conversation then fits the files, so the model needs no news.
        Some(reversal) => carry_out(scene, reversal, title, &Consent::default(), false).await?,
        None => None,
    };
    Ok(outcome.unwrap_or_default())
}

async fn plan(scene: &Scene, steps: Steps) -> Result<Option<Reversal>, Problem> {
    if !scene.recorder.job().await.run(|history| history.has_records()).await {
        return Ok(None);
    }
    // The turn may have broken the policy, and an undo needs none.
    scene.recorder.configure(None).await.ok();
    scene.recorder.job().await.run(move |history| history.plan_reversal(&steps)).await
}

fn verb(direction: Direction) -> &'static str {
    if direction == Direction::Undo { "undo" } else { "redo" }
}

fn subject(reversal: &Reversal) -> String {
    match reversal.turns().collect::<Vec<_>>()[..] {
        [turn] => listing::turn(turn),
        ref turns => count(turns.len(), "turn"),
    }
}

/// `None` if the user says no.
async fn carry_out(
    scene: &Scene,
    reversal: Reversal,
    title: String,
    consent: &Consent,
    tells_model: bool,
) -> Result<Option<Outcome>, Problem> {
    let reversal = Arc::new(reversal);
    let preview = async |consents: Vec<Risk>| {
        let reversal = reversal.clone();
        scene.recorder.job().await.run(move |history| history.preview(&reversal, &consents)).await
    };
    let fullest = preview(vec![Risk::Overwrite, Risk::Code]).await;
    if !confirm(scene, consent.yes, title, question(scene, &reversal, &fullest)).await? {
        return Ok(None);
    }
    let (mut consents, mut notes) = (Vec::new(), Vec::new());
    // Which code returns depends on the first answer.
    for risk in [Risk::Overwrite, Risk::Code] {
        match preview(consents.clone()).await.risks.get(&risk) {
            Some(paths) if consent.allows(scene, risk, paths).await? => consents.push(risk),
            Some(paths) => notes.push(consent::declined(risk, paths)),
            None => {}
        }
    }
    let preview = preview(consents).await;
    notes.extend(blocked(&preview));
    let is_partial = !notes.is_empty();
    let (did, back) =
        if reversal.turns().all(Turn::is_undone) { ("redid", "undo") } else { ("undid", "redo") };
    let changed = |limit| match listing::summary(&preview.changes, limit) {
        files if files.is_empty() => "No file had to change".into(),
        files => format!("That changed {files}"),
    };
    let turns: Vec<_> = reversal.turns().map(listing::turn).collect();
    let place = if scene.recorder.copy_id().is_some() && !reversal.is_of_copy() {
        " in the project, and not in your copy"
    } else {
        ""
    };
    let news = tells_model.then(|| {
        format!(
            "The user {did} the changes to files of {}. {}{place}. Read a file again before you rely on it.",
            turns.join(", "),
            changed(MAX_TOLD)
        )
    });
    let number = if turns.len() > 1 { format!(" {}", turns.len()) } else { String::new() };
    let done = if did == "undid" { "Undid" } else { "Redid" };
    let text = format!(
        "{done} {}. {}. `{}{number}` takes it back.",
        subject(&reversal),
        changed(MAX_NAMED),
        scene.command(back)
    );
    notes.extend(listing::uncovered(&reversal.uncovered));
    let told = news.clone().unwrap_or_default();
    scene.recorder.job().await.run(move |history| history.reverse(&reversal, &preview, told)).await?;
    Ok(Some(Outcome {
        text: [vec![text], notes].concat().join("\n"),
        news,
        is_partial,
        ..Outcome::default()
    }))
}

fn blocked(preview: &Preview) -> Option<String> {
    let line = || {
        format!(
            "Left as they are, because something newer is in the way, or no checkpoint has them: {}.",
            names(&preview.blocked)
        )
    };
    (!preview.blocked.is_empty()).then(line)
}

fn question(scene: &Scene, reversal: &Reversal, preview: &Preview) -> String {
    let (turns, root) = (reversal.turns().collect::<Vec<_>>(), &scene.recorder.root);
    let mut lines: Vec<_> =
        turns.iter().filter(|_| turns.len() > 1).map(|turn| listing::turn(turn)).collect();
    let place = if reversal.is_of_copy() {
        "the copy".into()
    } else {
        pi_sbx_base::text::printable(&root.to_string_lossy())
    };
    lines.push(match listing::lines(&preview.changes) {
        files if files.is_empty() => "No file has to change. The next undo goes further back.".into(),
        files => format!("In {place}:\n{files}"),
    });
    lines.extend(preview.risks.iter().map(|(risk, paths)| consent::announced(*risk, paths)));
    lines.extend(blocked(preview));
    if turns.iter().any(|turn| turn.is_cut && !turn.is_undone()) {
        lines.push(
            "A turn's last checkpoint was taken late, so your own changes since then may be among these."
                .into(),
        );
    }
    if reversal.has_moved_git {
        lines.push(
            "Git's commits, branches and index stay as they are now; `git reflog` has their past.".into(),
        );
    }
    lines.push(listing::uncovered(&reversal.uncovered).map_or(COVERAGE.into(), |line| {
        format!("{line} If one was only moved, it is deleted from its new place, and a redo brings it back.")
    }));
    lines.join("\n")
}
