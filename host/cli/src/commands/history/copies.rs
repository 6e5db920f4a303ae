//! `copy`, `copies` and `discard`.

use clap::Args;
use pi_sbx_base::Problem;
use pi_sbx_base::text::printable;
use pi_sbx_history::{CopyInfo, History};
use serde_json::{Value, json};

use super::consent::confirm;
use super::listing::{self, MAX_NAMED, ago, count, names};
use super::operands::{choose_copy, list_copies, no_such_copy};
use crate::commands::log::safe_json;
use crate::commands::scene::{Outcome, Scene};
use crate::link::CopySwitch;

#[derive(Args)]
pub struct ListArguments {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct DiscardArguments {
    /// The copy's id [default: the only one]
    copy: Option<String>,
    /// Ask nothing
    #[arg(short, long)]
    yes: bool,
}

/// `/sbx copy`, with nothing, an id or `off`.
pub async fn switch(scene: &Scene, word: &str) -> Result<Outcome, Problem> {
    let switch = |text: String, copy| Ok(Outcome { text, copy: Some(copy), ..Outcome::default() });
    match (word, scene.recorder.copy_id()) {
        ("off", None) => Ok("This session works on the project itself.".to_owned().into()),
        ("off", Some(id)) => {
            scene.recorder.job().await.run(History::release_copy).await;
            switch(
                format!(
                    "Tools work on the project itself again. The copy is kept: `/sbx copy {id}` returns to it."
                ),
                CopySwitch::Leave,
            )
        }
        ("", Some(id)) => Ok(format!(
            "This session works on copy {id}. `/sbx diff`, `apply`, `discard` and `copy off` act on it."
        )
        .into()),
        ("", None) => switch(String::new(), CopySwitch::New),
        (id, own) => match list_copies(scene).await?.into_iter().find(|copy| copy.id == id) {
            None => Err(no_such_copy(scene, id)),
            Some(copy) if copy.is_in_use && own.as_deref() != Some(id) => Err(Problem::new(
                format!("Copy {id} is in use by another Pi, or by a running task."),
                "End that first.",
            )),
            Some(_) => switch(format!("Tools work on copy {id}."), CopySwitch::Use(id.into())),
        },
    }
}

pub async fn list(scene: &Scene, ListArguments { json }: ListArguments) -> Result<Outcome, Problem> {
    let copies = list_copies(scene).await?;
    if json {
        let describe = |copy: &CopyInfo| {
            let used = jiff::Timestamp::from_second(copy.used_at as i64).unwrap_or_default().to_string();
            json!({
                "id": copy.id,
                "sandbox": copy.sandbox,
                "folder": copy.location,
                "used": used,
                "unapplied": copy.unapplied,
                "mayHaveMore": copy.may_have_more(),
                "hasCommits": copy.has_commits,
                "inUse": copy.is_in_use,
            })
        };
        return Ok(safe_json(&copies.iter().map(describe).collect::<Value>()).into());
    }
    let line = |copy: &CopyInfo| {
        let state = match (copy.is_in_use, copy.is_settled) {
            (true, _) => ", in use",
            (false, false) => ", cut off, so there may be more",
            (false, true) if copy.is_partial => ", over the limits, so there may be more",
            (false, true) => "",
        };
        let commits = if copy.has_commits { ", commits of its own" } else { "" };
        printable(&format!(
            "{}  {}  {}  {}{commits}{state}",
            copy.id,
            copy.sandbox,
            ago(copy.used_at),
            count(copy.unapplied, "unapplied change")
        ))
    };
    let lines: Vec<_> = copies.iter().map(line).collect();
    Ok(if lines.is_empty() { "This project has no private copy.".to_owned() } else { lines.join("\n") }
        .into())
}

pub async fn discard(
    scene: &Scene,
    DiscardArguments { copy, yes }: DiscardArguments,
) -> Result<Outcome, Problem> {
    scene.recorder.configure(None).await?;
    let id = choose_copy(scene, copy).await?.id;
    let lost = match scene.recorder.job().await.run(History::unapplied).await {
        Ok(changes) if changes.is_empty() => "It has no unapplied change.".into(),
        Ok(changes) => format!(
            "These unapplied changes are lost, and that cannot be undone:\n{}",
            listing::lines(&changes)
        ),
        Err(problem) => format!("{} So it may have unapplied changes.", problem.summary()),
    };
    if !confirm(
        scene,
        yes,
        format!("Discard copy {id}?"),
        format!("{lost}\nIts commits and ignored files go too."),
    )
    .await?
    {
        return Ok(Outcome { text: "Nothing was discarded.".into(), is_partial: true, ..Outcome::default() });
    }
    let left = scene.recorder.job().await.run(History::discard).await?;
    let left = left.map(|folder| {
        format!(
            " Its folder {} stays in the sandbox until this project's next copy there.",
            printable(&folder)
        )
    });
    let news = Some("The user discarded the private copy, with all its unapplied changes. The files are as the project has them.".into());
    Ok(Outcome {
        text: format!("Discarded copy {id}.{}", left.unwrap_or_default()),
        news,
        copy: Some(CopySwitch::Discarded),
        ..Outcome::default()
    })
}

/// What an unattended Pi says at its end of the files. It starts with a space, or is empty.
pub async fn summary(scene: &Scene) -> Result<Outcome, Problem> {
    let job = scene.recorder.job().await;
    let Some(id) = scene.recorder.copy_id() else {
        let paths = job.run(|history| history.changed.clone()).await;
        let text = || {
            format!(" Changed {}. `pi-sbx diff` shows that, and `pi-sbx undo` takes it back.", names(&paths))
        };
        return Ok(if paths.is_empty() { String::new() } else { text() }.into());
    };
    let text = match job.run(History::unapplied).await {
        Err(problem) => format!(" Copy {id}: {}", problem.summary()),
        Ok(changes) if !changes.is_empty() => format!(
            " Changed in copy {id}: {}. `pi-sbx diff {id}` shows that, and `pi-sbx apply {id}` applies it.",
            listing::summary(&changes, MAX_NAMED)
        ),
        Ok(_) if job.run(History::copies).await?.iter().any(|copy| copy.id == id && copy.has_commits) => {
            format!(
                " Copy {id} has no changed file, but commits of its own. An apply takes only what is checked out."
            )
        }
        Ok(_) => format!(" Copy {id} has no change."),
    };
    Ok(text.into())
}
