//! `default`, and the first start's offer of the built-in sandbox.

use clap::Args;
use pi_sbx_base::text::printable;
use pi_sbx_base::{Answer, Problem};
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

/// Returns what to tell the user, and whether the default was changed.
pub fn run(scene: &Scene, Arguments { which, project, clear }: Arguments) -> Result<(String, bool), Problem> {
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
            Some(Some(id.to_string()))
        }
    };
    let is_changed = change.is_some();
    change.into_iter().try_for_each(|name| defaults.set(name, project))?;
    Ok((describe(scene, defaults.read()?), is_changed))
}

fn describe(scene: &Scene, DefaultChoice { for_project, for_all, .. }: DefaultChoice) -> String {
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

/// Asks once, on a machine that lacks the default kind's tool and can run the built-in sandbox. With nothing to
/// ask, the text is empty.
pub async fn offer_built_in(scene: &Scene) -> Result<Outcome, Problem> {
    let (kinds, context, nothing) = (&scene.kinds, scene.context(), Ok(String::new().into()));
    let defaults = &context.policies.defaults;
    let is_first =
        defaults.read().is_ok_and(|stored| !stored.has_offered_built_in && stored.name().is_none());
    let Some(kind) = kinds.enforcing_policy().filter(|_| is_first && !kinds.default_kind().is_installed())
    else {
        return nothing;
    };
    if kind.list().await.is_err() {
        return nothing;
    }
    let title = "Docker's sbx is not installed. Use the built-in sandbox?\n\
                 Tools then run under bubblewrap on this machine, with the project writable and the network by approval.";
    let options =
        [("No", None), ("Yes, in this project", Some(true)), ("Yes, in every project", Some(false))];
    let answer = context.frontend.choose(title.into(), &options).await;
    defaults.mark_offered()?;
    let Answer::Picked(Some(is_for_project)) = answer else {
        return Ok(format!(
            "You will not be asked again. `{}` chooses it later.",
            scene.command(&format!("default {}", kind.id()))
        )
        .into());
    };
    defaults.set(Some(kind.id().into()), is_for_project)?;
    Ok(Outcome { text: describe(scene, defaults.read()?), restart: true })
}
