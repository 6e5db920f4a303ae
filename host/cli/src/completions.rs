//! `pi-sbx completions`.

use clap::{Command, CommandFactory};
use clap_complete::{Shell, generate};

use crate::arguments::Cli;
use crate::stdout::print;

pub fn run(shell: Shell) {
    let mut script = Vec::new();
    generate(
        shell,
        &mut visible("pi-sbx", &Cli::command()).version(pi_sbx_protocol::BUILD_VERSION),
        "pi-sbx",
        &mut script,
    );
    // For bash, the generator spells a name with a dash in two ways, and its subcommands then complete nothing.
    print(String::from_utf8_lossy(&script).replace("pi__subcmd__sbx", "pi__sbx").trim_end());
}

/// The generators would offer hidden subcommands and options too.
fn visible(name: &str, command: &Command) -> Command {
    let subcommands = command.get_subcommands().filter(|each| !each.is_hide_set());
    Command::new(name.to_owned())
        .about(command.get_about().cloned().unwrap_or_default())
        .args(command.get_arguments().filter(|each| !each.is_hide_set()))
        .subcommands(subcommands.map(|each| visible(each.get_name(), each)))
}
