//! `default`.

use clap::Args;
use pi_sbx_base::Problem;
use pi_sbx_base::text::printable;
use pi_sbx_policy::DefaultChoice;

use super::scene::{Outcome, Scene};

const CLEAR: &str = "clear";

#[derive(Args)]
pub struct Arguments {
    /// The sandbox, as for Pi's --sbx, or "clear" [default: show the default]
    which: Option<String>,
    /// For this project only
    #[arg(long)]
    project: bool,
    /// The same as "clear"
    #[arg(long)]
    clear: bool,
}

pub fn usage(scene: &Scene) -> String {
    format!("Use `{}`.", scene.command("default [WHICH | clear] [--project]"))
}

pub fn run(scene: &Scene, Arguments { which, project, clear }: Arguments) -> Result<Outcome, Problem> {
    let defaults = &scene.context().policies.defaults;
    let change = match (which.as_deref().filter(|text| !text.is_empty()), clear) {
        (None, false) => None,
        (None, true) | (Some(CLEAR), _) => Some(None),
        (Some(_), true) => return Err(Problem::new("`--clear` takes no sandbox.", usage(scene))),
        (Some(text), false) => {
            let (id, kinds) = (scene.kinds.parse_sandboxed(text)?, &scene.kinds);
            // Any mistyped word is a valid name of the default kind.
            if id.name == text && !kinds.of(&id).is_installed() {
                let what =
                    format!("\"{text}\" would name a sandbox of {0}, and {0} is not installed.", id.kind);
                return Err(Problem::new(
                    what,
                    format!("`pi-sbx ls` lists the sandboxes. To store it anyway, write {}:{text}.", id.kind),
                ));
            }
            Some(Some(kinds.lasting_name(&id)))
        }
    };
    let restart = change.is_some();
    change.into_iter().try_for_each(|name| defaults.set(name, project))?;
    Ok(Outcome { text: describe(scene, defaults.read()?), restart, ..Outcome::default() })
}

pub fn describe(scene: &Scene, DefaultChoice { for_project, for_all, .. }: DefaultChoice) -> String {
    let command = |words| scene.command(words);
    printable(&match (for_project, for_all) {
        (None, None) => {
            format!(
                "There is no default, so pi-sbx looks for an sbx sandbox. `{}` sets one.",
                command("default WHICH [--project]")
            )
        }
        (None, Some(all)) => {
            format!("The default sandbox is {all}. `{}` clears it.", command("default clear"))
        }
        (Some(own), all) => format!(
            "This project's default sandbox is {own}{}. `{}` clears it.",
            all.map(|all| format!(", and that of the others is {all}")).unwrap_or_default(),
            command("default clear --project")
        ),
    })
}
