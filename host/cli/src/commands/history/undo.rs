//! `undo` and `redo`, and their offer after a move in Pi's session tree.

use std::sync::Arc;

use clap::Args;
use pi_sbx_base::Problem;
use pi_sbx_history::{Direction, History, Preview, Reversal, Risk, Steps, Turn};
use serde::Deserialize;

use super::consent::{self, Consent, confirm};
use super::listing::{self, count, names};
use crate::commands::scene::{Outcome, Scene};

const COVERAGE: &str =
    "Ignored files, files over the size limit and those that the policy hides are not covered.";
const RISKS: [Risk; 3] = [Risk::Overwrite, Risk::Moved, Risk::Code];
/// The limits on the paths that the user and the model are told of afterwards.
const MAX_NAMED: usize = 10;
const MAX_TOLD: usize = 100;

#[derive(Args)]
pub struct Arguments {
    /// How many turns [default: 1]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    turns: Option<u16>,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(
    scene: &Scene,
    direction: Direction,
    Arguments { turns, consent }: Arguments,
) -> Result<Outcome, Problem> {
    // `pi-sbx diff` shows that copy, so a bare undo would take back something else than the user has just seen.
    if direction == Direction::Undo
        && turns.is_none()
        && !scene.is_in_session()
        && let Some(id) = scene.recorder.job().await.run(History::copy_last_worked_on).await?
    {
        let fix = format!(
            "`/sbx copy {id}` and `/sbx undo` in Pi take its turns back, and `pi-sbx discard {id}` drops it whole. \
             `pi-sbx undo 1` acts on the project."
        );
        return Err(Problem::new(
            format!("Nothing was changed: the last run worked on copy {id}, and not on the project."),
            fix,
        ));
    }
    let Some(reversal) = plan(scene, Steps::Last(direction, turns.unwrap_or(1).into())).await? else {
        let fix = match direction {
            Direction::Redo => "It takes back an undo.",
            Direction::Undo if scene.is_in_session() && !scene.recorder.is_recording() => {
                "This session takes no checkpoints: that needs a sandbox that can write the project, and checkpoints.enabled."
            }
            Direction::Undo if scene.is_in_session() => {
                "No turn of this session is left. `pi-sbx undo` also reaches those of others."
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
    let fullest = preview(RISKS.into()).await;
    if !confirm(scene, consent.yes, title, question(scene, &reversal, &fullest)).await? {
        return Ok(None);
    }
    let (mut consents, mut declined, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    // Which code returns depends on the earlier answers.
    for risk in RISKS {
        match preview(consents.clone()).await.risks.get(&risk) {
            Some(paths) if consent.allows(scene, risk, paths).await? => consents.push(risk),
            Some(paths) => {
                declined.push(risk);
                notes.push(consent::declined(risk, paths));
            }
            None => {}
        }
    }
    // A hint names the consents that were given too, since one file may need several.
    let needed: Vec<_> = RISKS
        .into_iter()
        .filter(|risk| declined.contains(risk) || fullest.risks.contains_key(risk))
        .collect();
    let (preview, wording) = (preview(consents).await, Wording::new(scene, &reversal));
    notes.extend(blocked(&preview));
    let is_partial = !notes.is_empty();
    // The turns then stay as they are, so that the same command with the consent means the same turns.
    if preview.changes.is_empty() && !declined.is_empty() {
        let text = format!("Nothing was changed.\n{}\n{}", notes.join("\n"), wording.retry(&needed));
        return Ok(Some(Outcome { text, is_partial, ..Outcome::default() }));
    }
    notes.extend((!declined.is_empty()).then(|| wording.completion(&needed)));
    notes.extend(if consent.yes { caveats(&reversal) } else { losses(&reversal).collect() });
    let (text, news) = (wording.result(&preview), tells_model.then(|| wording.news(&preview)));
    let (reversal, told) = (reversal.clone(), news.clone().unwrap_or_default());
    scene.recorder.job().await.run(move |history| history.reverse(&reversal, &preview, told)).await?;
    Ok(Some(Outcome {
        text: [vec![text], notes].concat().join("\n"),
        news,
        is_partial,
        ..Outcome::default()
    }))
}

/// What is said after the questions.
struct Wording<'a> {
    scene: &'a Scene,
    reversal: &'a Reversal,
    is_redo: bool,
    turns: usize,
}

impl<'a> Wording<'a> {
    fn new(scene: &'a Scene, reversal: &'a Reversal) -> Self {
        Self {
            scene,
            reversal,
            is_redo: reversal.turns().all(Turn::is_undone),
            turns: reversal.turns().count(),
        }
    }

    fn command(&self, is_redo: bool, turns: usize) -> String {
        let word = if is_redo { "redo" } else { "undo" };
        self.scene.command(&if turns > 1 { format!("{word} {turns}") } else { word.into() })
    }

    fn retry(&self, needed: &[Risk]) -> String {
        let [again, further] = [0, 1].map(|more| self.command(self.is_redo, self.turns + more));
        format!("`{again} {}` consents to that, and `{further}` goes on past it.", consent::option(needed))
    }

    fn completion(&self, needed: &[Risk]) -> String {
        let [back, again] = [!self.is_redo, self.is_redo].map(|is_redo| self.command(is_redo, self.turns));
        let verb = if self.is_redo { "redo" } else { "undo" };
        format!("To {verb} those too, run `{back}` and then `{again} {}`.", consent::option(needed))
    }

    fn result(&self, preview: &Preview) -> String {
        let (did, back) =
            (if self.is_redo { "Redid" } else { "Undid" }, self.command(!self.is_redo, self.turns));
        format!("{did} {}. {}. `{back}` takes it back.", subject(self.reversal), changed(preview, MAX_NAMED))
    }

    fn news(&self, preview: &Preview) -> String {
        let (did, turns) = (
            if self.is_redo { "redid" } else { "undid" },
            self.reversal.turns().map(listing::turn).collect::<Vec<_>>(),
        );
        let is_beside_copy = self.scene.recorder.copy_id().is_some() && !self.reversal.is_of_copy();
        let place = if is_beside_copy { " in the project, and not in your copy" } else { "" };
        format!(
            "The user {did} the changes to files of {}. {}{place}. Read a file again before you rely on it.",
            turns.join(", "),
            changed(preview, MAX_TOLD)
        )
    }
}

fn changed(preview: &Preview, limit: usize) -> String {
    match listing::summary(&preview.changes, limit) {
        files if files.is_empty() => "No file had to change".into(),
        files => format!("That changed {files}"),
    }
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
    lines.extend(caveats(reversal));
    lines.extend(reversal.uncovered.is_empty().then(|| COVERAGE.into()));
    lines.join("\n")
}

/// What the turns did that the list of files does not show.
fn caveats(reversal: &Reversal) -> Vec<String> {
    const CUT: &str =
        "A turn's last checkpoint was taken late, so your own changes since then may be among its files.";
    const MOVED_GIT: &str = "The turn also moved a branch or HEAD. Git's commits, branches and index stay as they are now; \
                             `git reflog` has their past.";
    let is_cut = reversal.turns().any(|turn| turn.is_cut && !turn.is_undone());
    let ignored = &reversal.new_ignored;
    let caveats = [
        is_cut.then(|| CUT.into()),
        reversal.has_moved_git.then(|| MOVED_GIT.into()),
        (!ignored.is_empty()).then(|| format!("These new paths are ignored, and stay: {}.", names(ignored))),
    ];
    caveats.into_iter().flatten().chain(losses(reversal)).collect()
}

/// Those of them that are worth saying twice.
fn losses(reversal: &Reversal) -> impl Iterator<Item = String> {
    let applied = "What has been applied stays in the project, and comes back into the copy, until that apply is undone too.";
    listing::uncovered(&reversal.uncovered).into_iter().chain(reversal.is_applied.then(|| applied.into()))
}
