//! The questions before files are changed, and the options that answer them beforehand.

use std::collections::BTreeSet;

use clap::{Args, ValueEnum};
use pi_sbx_base::{Answer, Problem};
use pi_sbx_history::{Risk, TreePath};

use super::listing::{count, name, names};
use crate::commands::scene::Scene;

/// The limit on paths in a question of consent. It must list them all, or one could hide among many.
const MAX_ASKED: usize = 500;

#[derive(Args, Default)]
pub struct Consent {
    /// Ask nothing. What needs a consent of its own is left out, unless --allow gives it
    #[arg(short, long)]
    pub yes: bool,
    /// Consent to these, with commas between them
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    allow: Vec<Allowance>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Allowance {
    /// Files that can run code on your computer
    Code,
    /// Symlinks that lead out of the project
    Links,
    /// Deleting many files, or in an undo those that may be moved ignored files
    Deletions,
    /// Overwriting your own later changes, in an undo or a redo
    Overwrite,
}

/// Asks, unless `is_given`. `Ok(false)` is a no.
pub async fn confirm(scene: &Scene, is_given: bool, title: String, message: String) -> Result<bool, Problem> {
    if is_given {
        return Ok(true);
    }
    match scene.context().frontend.confirm(title.clone(), message).await {
        Answer::CannotAsk => Err(Problem::new(
            format!("Nothing was changed, because nobody can be asked: {title}"),
            "Add --yes to say yes.",
        )),
        answer => Ok(answer == Answer::Picked(true)),
    }
}

fn describe(risk: Risk) -> (Allowance, &'static str, &'static str) {
    match risk {
        Risk::Code => (Allowance::Code, "code", "they can run code on your computer"),
        Risk::Link => {
            (Allowance::Links, "links", "they are symlinks that lead out of the project, or to what it hides")
        }
        Risk::Deletion => (Allowance::Deletions, "deletions", "they are many deletions"),
        Risk::Moved => {
            (Allowance::Deletions, "deletions", "they may be where the turn moved what no checkpoint has")
        }
        Risk::Overwrite => {
            (Allowance::Overwrite, "overwrite", "they have changed since, or are too large to keep")
        }
    }
}

impl Consent {
    pub async fn allows(
        &self,
        scene: &Scene,
        risk: Risk,
        paths: &BTreeSet<TreePath>,
    ) -> Result<bool, Problem> {
        let files = count(paths.len(), "file");
        let (title, warning) = match risk {
            Risk::Code => (
                format!("Also change {files} that can run code on your computer?"),
                "The sandbox made these changes. Read them in the diff first.",
            ),
            Risk::Link => (
                format!("Also create {}, leading outside?", count(paths.len(), "symlink")),
                "A program of yours that follows one reads or writes outside the project, or a file that it hides.",
            ),
            Risk::Deletion => {
                (format!("Also delete or empty {files}?"), "That is many, or much of the project.")
            }
            Risk::Moved => (
                format!("Also delete {files} that the turn made?"),
                "It also removed something that no checkpoint has. If it only moved that, this is its only copy.",
            ),
            Risk::Overwrite => (
                format!("Also overwrite {files} that changed since?"),
                "These may be your own changes. Taking this step back restores them, but for a file over checkpoints.maxFileSize.",
            ),
        };
        let may_abridge = matches!(risk, Risk::Deletion | Risk::Moved | Risk::Overwrite);
        let is_given = self.allow.contains(&describe(risk).0);
        let mut lines: Vec<_> =
            paths.iter().take(MAX_ASKED).map(|path| format!("  {}", name(path))).collect();
        lines.extend((paths.len() > MAX_ASKED).then(|| format!("  and {} more", paths.len() - MAX_ASKED)));
        let can_ask = !self.yes && (may_abridge || paths.len() <= MAX_ASKED);
        let is_allowed = is_given
            || (can_ask && confirm(scene, false, title, format!("{}\n{warning}", lines.join("\n"))).await?);
        if is_allowed && matches!(risk, Risk::Code | Risk::Link) {
            scene
                .context()
                .audit
                .approval(&format!("writing {}, although {}", names(paths), describe(risk).2), "once");
        }
        Ok(is_allowed)
    }
}

/// What to say of paths that got no consent.
pub fn declined(risk: Risk, paths: &BTreeSet<TreePath>) -> String {
    format!("Left as they are, because {}: {}.", describe(risk).2, names(paths))
}

/// The option that gives these consents.
pub fn option(risks: &[Risk]) -> String {
    format!("--allow {}", risks.iter().map(|risk| describe(*risk).1).collect::<Vec<_>>().join(","))
}

/// The same beforehand.
pub fn announced(risk: Risk, paths: &BTreeSet<TreePath>) -> String {
    format!("These need a consent of their own, because {}: {}.", describe(risk).2, names(paths))
}
