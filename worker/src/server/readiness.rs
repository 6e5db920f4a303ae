//! Waits for an image's startup hooks, by way of the image's own helper. See `docs/images.md`.

use crate::image::Image;
use crate::os;
use crate::process::{ExitStatus, Keepers, Program, Stdio};

/// The environment variable by which an image says that it has startup hooks.
pub const STARTUP_VARIABLE: &str = "SBX_STARTUP_DIR";
pub const HELPER: &str = "sandbox-startup";
const ARGUMENTS: [&str; 3] = ["wait", "--timeout", "60"];

/// Runs the helper until the hooks have finished. Its output is discarded, since hooks handle secrets.
pub async fn wait(image: &Image, keepers: &Keepers) -> Result<(), String> {
    let helper = image.find_program(HELPER).ok_or(format!(
        "{STARTUP_VARIABLE} is set in the sandbox, but `{HELPER}` is not on its PATH; \
         add the helper to the image, or unset the variable"
    ))?;
    let program = Program {
        path: None,
        arguments: [helper.into()].into_iter().chain(ARGUMENTS.map(Into::into)).collect(),
        environment: &image.environment,
        directory: image.helper_directory(),
        stdio: Stdio::Output(os::null().map_err(|error| error.to_string())?.into()),
        attachment: None,
    };
    let failure = match keepers.run(program).await {
        Ok(ExitStatus::Code(0)) => return Ok(()),
        Ok(ExitStatus::Code(code)) => format!("exited with code {code}"),
        Ok(ExitStatus::Signal(signal)) => format!("was ended by signal {signal}"),
        Err(error) => format!("could not be run ({error})"),
    };
    Err(format!("`{HELPER} {}` {failure}; run it in the sandbox to see why", ARGUMENTS.join(" ")))
}
