//! Lists of the keys that are known, with what the value of each is.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A switch, a name or a URL.
    Plain,
    /// A file or a folder, which comes in too.
    Path,
    /// URLs or paths, with white space between them.
    Locations,
    /// A file or a folder of certificates. Only the certificates in it come in.
    Certificates,
    /// A command line. If its program is given by its path, that comes in too.
    Command,
    /// The options of a Java virtual machine.
    JavaOptions,
    /// A login for a registry.
    Login,
    /// The same, for a tool that prefers the variable whose name is this prefix and the key.
    LoginOrVariable(&'static str),
    /// A switch that makes a tool always send its login. With none, even a public package would be refused.
    LoginSwitch,
    /// A way to get a login. Most users have one, and most projects do not need it.
    LoginHelper,
    /// A switch that makes git sign.
    Signing,
    /// The host's proxy.
    Proxy,
    /// Known to be of no use in a sandbox, though a later pattern matches it.
    Unwanted,
}

/// Patterns with spaces between them, in lower case and with `-` for `_`. In each, `*` stands for any text.
/// The first match counts.
pub type Keys = &'static [(Kind, &'static str)];

pub fn kind_of(keys: Keys, key: &str) -> Option<Kind> {
    let key = key.to_ascii_lowercase().replace('_', "-");
    let has_key = |patterns: &str| patterns.split_ascii_whitespace().any(|pattern| matches(pattern, &key));
    keys.iter().find(|(_, patterns)| has_key(patterns)).map(|(kind, _)| *kind)
}

/// The environment variable that stands for a key.
pub fn variable_for(prefix: &str, key: &str) -> String {
    format!("{prefix}{}", key.to_ascii_uppercase().replace(['.', '-'], "_"))
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == text };
    let Some(rest) = text.strip_prefix(start) else { return false };
    (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|end| matches(pattern, end))
}
