//! `diff`: the last turns' changes, or all that a copy would change.

use std::ffi::OsString;

use clap::Args;
use pi_sbx_base::Problem;

use pi_sbx_history::{CopyInfo, History, Review, TreePath};

use super::{consent, listing, operands};
use crate::commands::scene::{Outcome, Scene};

#[derive(Args)]
pub struct Arguments {
    /// A number of turns, or a copy's id, and then the paths to show [default: what was last worked on, whole]
    #[arg(value_name = "TURNS | COPY | PATH")]
    words: Vec<OsString>,
}

pub async fn run(scene: &Scene, Arguments { mut words }: Arguments) -> Result<Outcome, Problem> {
    let turns = operands::take_turns(&mut words);
    let named = operands::take_copy(scene, &mut words);
    let paths = operands::paths(scene, &words)?;
    let configured = scene.recorder.configure(None).await;
    let is_guessed = named.is_none() && !scene.is_in_session();
    let copy = match named.or(scene.recorder.copy_id()) {
        None if turns.is_none() && !scene.is_in_session() => {
            scene.recorder.job().await.run(History::copy_to_review).await?
        }
        copy => copy,
    };
    // Only a copy needs the policy. A turn may have broken it.
    if copy.is_some() {
        configured?;
        let copy = operands::choose_copy(scene, copy.clone()).await?;
        if turns.is_none() {
            let others =
                if is_guessed { waiting_copies(scene, Some(&copy.id)).await? } else { String::new() };
            let outcome = of_copy(scene, &copy, paths, History::show).await?;
            return Ok(Outcome { text: others + &outcome.text, ..outcome });
        }
    }
    let waiting = if copy.is_none() { waiting_copies(scene, None).await? } else { String::new() };
    let (mut text, has_paths) = (String::new(), !paths.is_empty());
    for diff in
        scene.recorder.job().await.run(move |history| history.diff_turns(turns.unwrap_or(1), &paths)).await?
    {
        if has_paths && diff.text.is_empty() {
            continue;
        }
        let uncovered =
            listing::uncovered(&diff.uncovered).map(|line| format!("# {line}\n")).unwrap_or_default();
        text += &format!("# The changes of {}\n{uncovered}{}", listing::turn(&diff.turn), diff.text);
    }
    Ok(match text.is_empty() {
        true if has_paths => {
            "Nothing changed there. Give a number of turns first, to look further back.".to_owned().into()
        }
        true => {
            format!("{waiting}No turn that is still kept has changed a file that checkpoints cover.").into()
        }
        false => Outcome { text: waiting + &text, is_diff: true, ..Outcome::default() },
    })
}

pub async fn for_task(scene: &Scene) -> Result<Outcome, Problem> {
    scene.recorder.configure(None).await?;
    of_copy(scene, &operands::choose_copy(scene, None).await?, Vec::new(), History::render).await
}

/// A line for each copy whose work `apply` would write, but for the one that is `shown`.
async fn waiting_copies(scene: &Scene, shown: Option<&str>) -> Result<String, Problem> {
    let diff = scene.command("diff");
    let line = |CopyInfo { id, .. }| format!("# Copy {id} has unapplied work, which `{diff} {id}` shows.\n");
    let is_waiting = |copy: &CopyInfo| copy.may_have_work() && shown != Some(&copy.id);
    Ok(operands::list_copies(scene).await?.into_iter().filter(is_waiting).map(line).collect())
}

async fn of_copy(
    scene: &Scene,
    copy: &CopyInfo,
    paths: Vec<TreePath>,
    show: fn(&mut History, &Review) -> Result<String, Problem>,
) -> Result<Outcome, Problem> {
    let there = if paths.is_empty() { "" } else { " there" };
    let showing = move |history: &mut History| {
        let review = history.review(&paths)?;
        Ok::<_, Problem>((show(history, &review)?, review))
    };
    let (diff, review) = scene.recorder.job().await.run(showing).await?;

    if diff.is_empty() && !review.is_partial {
        return Ok(format!("Copy {} has no unapplied change{there}.", copy.id).into());
    }
    let heading =
        format!("What copy {} would change in the project. Ignored files and .git never come back.", copy.id);
    let risks = review.risks.iter().map(|(risk, paths)| consent::announced(*risk, paths));
    let notes =
        [heading].into_iter().chain(stale_note(scene, copy)).chain(listing::held(&review)).chain(risks);
    let text = notes.map(|line| format!("# {line}\n")).chain([diff]).collect();
    Ok(Outcome { text, is_diff: true, ..Outcome::default() })
}

/// Says so, if the command line sees only a checkpoint that may be behind the copy.
pub fn stale_note(scene: &Scene, copy: &CopyInfo) -> Option<String> {
    let is_stale = copy.location.is_some() && !copy.is_settled && scene.recorder.copy_id().is_none();
    is_stale.then(|| {
        format!(
            "Its Pi was cut off, so this is its last checkpoint. `/sbx copy {}` in Pi fetches the rest.",
            copy.id
        )
    })
}
