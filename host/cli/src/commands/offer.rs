//! The first start's offer of the built-in sandbox.

use pi_sbx_base::{Answer, Problem};

use super::default::describe;
use super::scene::{Outcome, Scene};

/// Asks once, on a machine that lacks the default kind's tool and can run the built-in sandbox. With nothing to
/// ask, the text is empty.
pub async fn run(scene: &Scene) -> Result<Outcome, Problem> {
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
    Ok(Outcome { text: describe(scene, defaults.read()?), restart: true, ..Outcome::default() })
}
