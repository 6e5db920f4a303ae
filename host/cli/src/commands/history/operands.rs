//! The words that name turns, a copy and paths.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::Path;

use pi_sbx_base::Problem;
use pi_sbx_base::paths::normalize;
use pi_sbx_history::{CopyInfo, History, TreePath, is_copy_id};

use crate::commands::scene::Scene;

/// Takes a number of turns off the front. A copy's id has more digits.
pub fn take_turns(words: &mut Vec<OsString>) -> Option<usize> {
    let turns = words.first()?.to_str().filter(|word| !is_copy_id(word))?.parse::<NonZeroUsize>().ok()?;
    words.remove(0);
    Some(turns.get())
}

/// Takes a copy's id off the front, unless the project has a file of that name.
pub fn take_copy(scene: &Scene, words: &mut Vec<OsString>) -> Option<String> {
    let is_file = |word: &str| scene.context().project.workspace.join(word).exists();
    let id = words.first()?.to_str().filter(|word| is_copy_id(word) && !is_file(word))?.to_owned();
    words.remove(0);
    Some(id)
}

pub fn paths(scene: &Scene, words: &[OsString]) -> Result<Vec<TreePath>, Problem> {
    let (project, root) = (&scene.context().project, &scene.recorder.root);
    let resolve = |word: &OsString| {
        let path = Path::new(word).strip_prefix(&project.cwd).unwrap_or(word.as_ref());
        TreePath::below(root, &normalize(&project.workspace.join(path))).ok_or_else(|| {
            Problem::new(
                format!("{} is not in the project.", word.display()),
                format!("Name a path in {}.", root.display()),
            )
        })
    };
    words.iter().map(resolve).collect()
}

pub async fn list_copies(scene: &Scene) -> Result<Vec<CopyInfo>, Problem> {
    scene.recorder.job().await.run(History::copies).await
}

pub fn no_such_copy(scene: &Scene, id: &str) -> Problem {
    Problem::new(
        format!("This project has no copy {id}."),
        format!("`{}` lists them.", scene.command("copies")),
    )
}

/// The copy that a command is for, which the history then holds. In Pi that is the session's. On the command
/// line it is the named one, or else the only one with unapplied work, or else the only one.
pub async fn choose_copy(scene: &Scene, named: Option<String>) -> Result<CopyInfo, Problem> {
    let mut copies = list_copies(scene).await?;
    let own = scene.recorder.copy_id();
    let named = named.or(own.clone());
    if let Some(id) = &named {
        copies.retain(|copy| copy.id == *id);
    } else if copies.iter().any(CopyInfo::may_have_work) {
        copies.retain(CopyInfo::may_have_work);
    }
    let listing = format!("`{}` lists them.", scene.command("copies"));
    let copy = match (copies.pop(), copies.is_empty(), named) {
        (None, _, Some(id)) => return Err(no_such_copy(scene, &id)),
        (None, ..) => {
            return Err(Problem::new(
                "This project has no private copy.",
                "`/sbx copy` or `pi --sbx-copy` makes one.",
            ));
        }
        (Some(copy), true, _) if !scene.is_in_session() || own.as_ref() == Some(&copy.id) => copy,
        (Some(_), ..) if scene.is_in_session() => {
            return Err(Problem::new(
                "This session works on no copy.",
                format!("Name one by its whole id. {listing}"),
            ));
        }
        (Some(_), ..) => {
            return Err(Problem::new("This project has several copies.", format!("Name one. {listing}")));
        }
    };
    if own.is_none() {
        let id = copy.id.clone();
        scene.recorder.job().await.run(move |history| history.hold_stored_copy(&id)).await?;
    }
    Ok(copy)
}
