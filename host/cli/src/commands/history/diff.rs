//! `diff`: the last turns' changes, or all that a copy would change.

use std::ffi::OsString;

use clap::Args;
use pi_sbx_base::Problem;
use pi_sbx_engine::describe_conflicts;
use pi_sbx_history::{CopyInfo, TreePath};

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
    let copy = match named.or(scene.recorder.copy_id()) {
        None if turns.is_none() && !scene.is_in_session() => newer_copy(scene).await?,
        copy => copy,
    };
    // Only a copy needs the policy. A turn may have broken it.
    if copy.is_some() {
        configured?;
        let copy = operands::choose_copy(scene, copy).await?;
        if turns.is_none() {
            return of_copy(scene, &copy, paths).await;
        }
    }
    let mut text = String::new();
    for diff in
        scene.recorder.job().await.run(move |history| history.diff_turns(turns.unwrap_or(1), &paths)).await?
    {
        let uncovered =
            listing::uncovered(&diff.uncovered).map(|line| format!("# {line}\n")).unwrap_or_default();
        text += &format!("# The changes of {}\n{uncovered}{}", listing::turn(&diff.turn), diff.text);
    }
    Ok(match text.is_empty() {
        true => "No turn that is still kept has changed a file that checkpoints cover.".to_owned().into(),
        false => Outcome { text, is_diff: true, ..Outcome::default() },
    })
}

/// The copy with unapplied work, if it was used after the project's last turn.
async fn newer_copy(scene: &Scene) -> Result<Option<String>, Problem> {
    let turn = scene.recorder.job().await.run(|history| history.last_turn_time()).await;
    let copy = operands::list_copies(scene).await?.into_iter().find(CopyInfo::may_have_work);
    Ok(copy.filter(|copy| turn.is_none_or(|turn| turn <= copy.used_at)).map(|copy| copy.id))
}

async fn of_copy(scene: &Scene, copy: &CopyInfo, paths: Vec<TreePath>) -> Result<Outcome, Problem> {
    let showing = move |history: &mut pi_sbx_history::History| {
        let review = history.review(&paths)?;
        Ok::<_, Problem>((history.show(&review)?, review))
    };
    let (diff, review) = scene.recorder.job().await.run(showing).await?;
    let news = (!review.new_conflicts.is_empty()).then(|| describe_conflicts(&review.new_conflicts));
    if diff.is_empty() {
        return Ok(Outcome {
            text: format!("Copy {} has no unapplied change.", copy.id),
            news,
            ..Outcome::default()
        });
    }
    let heading =
        format!("What copy {} would change in the project. Ignored files and .git never come back.", copy.id);
    let risks = review.risks.iter().map(|(risk, paths)| consent::announced(*risk, paths));
    let notes =
        [heading].into_iter().chain(stale_note(scene, copy)).chain(listing::held(&review)).chain(risks);
    let text = notes.map(|line| format!("# {line}\n")).chain([diff]).collect();
    Ok(Outcome { text, news, is_diff: true, ..Outcome::default() })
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
