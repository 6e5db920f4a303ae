//! Parses what the user typed after a subcommand of `/sbx`.

use clap::{Args, Command};
use pi_sbx_base::Problem;

/// `usage` is the fix for any mistake.
pub fn parse<'a, T: Args>(words: impl IntoIterator<Item = &'a str>, usage: &str) -> Result<T, Problem> {
    let matches = command::<T>().try_get_matches_from([""].into_iter().chain(words));
    matches.and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| {
        let message = error.to_string();
        // After the first paragraph come tips and a usage that are meant for a shell.
        let cause: Vec<_> = message.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
        let cause = cause.join(" ");
        let cause = cause.trim_start_matches("error: ");
        Problem::new(format!("That is not valid: {cause}."), usage)
    })
}

/// Parses a line whose words are quoted as in a shell.
pub fn parse_quoted<T: Args>(line: &str, usage: &str) -> Result<T, Problem> {
    let words = shlex::split(line).ok_or_else(|| {
        Problem::new("A quote is not closed.", "Put a path with a space or a quote in double quotes.")
    })?;
    parse(words.iter().map(String::as_str), usage)
}

/// Parses a line that has `T`'s options at its two ends, and one operand between them. The operand stays
/// as it was typed, less a pair of quotes, because a path may have spaces, apostrophes and backslashes.
pub fn parse_with_operand<T: Args>(line: &str, usage: &str) -> Result<T, Problem> {
    let command = command::<T>();
    let is_option = |word: &str| {
        let name = word.strip_prefix("--");
        name.is_some() && command.get_arguments().any(|argument| argument.get_long() == name)
    };
    let (mut words, mut operand) = (Vec::new(), line.trim());
    while let Some((word, rest)) = operand.split_once(' ').filter(|(word, _)| is_option(word)) {
        words.push(word);
        operand = rest.trim_start();
    }
    while let Some((rest, word)) = operand.rsplit_once(' ').filter(|(_, word)| is_option(word)) {
        words.push(word);
        operand = rest.trim_end();
    }
    let unquoted = ['"', '\''].iter().find_map(|quote| operand.strip_prefix(*quote)?.strip_suffix(*quote));
    words.push(unquoted.unwrap_or(operand));
    parse(words, usage)
}

fn command<T: Args>() -> Command {
    T::augment_args(
        Command::new("").disable_help_flag(true).disable_help_subcommand(true).args_override_self(true),
    )
}
