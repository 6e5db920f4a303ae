//! Finds the system's errors in a command's output, and the words near each that may be its path.

/// The limits on what is looked at, since the sandbox wrote it.
const MAX_LINES: usize = 40;
const MAX_WORDS: usize = 40;
const MAX_WORDS_IN_NAME: usize = 3;
/// Rust's programs give the path some lines before the error.
const LINES_BEFORE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errno {
    ReadOnly,
    /// A rename or a removal met a mount.
    Busy,
    /// A rename or a link would cross from one mount to another.
    CrossDevice,
    Denied,
    Missing,
    NoNetwork,
}

/// As C, Node, Python, Go and Java print them, in lower case.
const PHRASES: [(&str, Errno); 17] = [
    ("read-only file system", Errno::ReadOnly),
    ("device or resource busy", Errno::Busy),
    ("resource busy or locked", Errno::Busy),
    ("cross-device link", Errno::CrossDevice),
    ("permission denied", Errno::Denied),
    ("accessdeniedexception", Errno::Denied),
    ("no such file or directory", Errno::Missing),
    ("nosuchfileexception", Errno::Missing),
    ("cannot find module", Errno::Missing),
    ("does not exist", Errno::Missing),
    ("does not appear to be a git repository", Errno::Missing),
    ("could not resolve host", Errno::NoNetwork),
    ("failure in name resolution", Errno::NoNetwork),
    ("name or service not known", Errno::NoNetwork),
    ("getaddrinfo e", Errno::NoNetwork),
    ("unknownhostexception", Errno::NoNetwork),
    ("network is unreachable", Errno::NoNetwork),
];

pub struct ErrorLine<'a> {
    pub errno: Errno,
    pub text: &'a str,
    /// Whether it ends as a program's own complaint does, in `: ERROR`. A line of source code or a manual does not.
    pub is_complaint: bool,
    /// The likeliest first.
    pub words: Vec<&'a str>,
}

pub fn find(output: &str) -> Vec<ErrorLine<'_>> {
    let lower = output.to_ascii_lowercase();
    if !PHRASES.iter().any(|(phrase, _)| lower.contains(phrase)) {
        return Vec::new();
    }
    let lines: Vec<_> = output.lines().collect();
    let error_in = |(index, line): (usize, &str)| {
        let (phrase, errno) = PHRASES.into_iter().find(|(phrase, _)| line.contains(phrase))?;
        let has_own_line = line.trim_start().starts_with(phrase);
        let earlier = lines[index.saturating_sub(LINES_BEFORE)..index].iter().rev().filter(|_| has_own_line);
        let words = [&lines[index]].into_iter().chain(earlier).flat_map(|line| words(line));
        let is_complaint = line.trim_end().strip_suffix(phrase).is_some_and(|rest| rest.ends_with(": "));
        Some(ErrorLine { errno, text: lines[index], is_complaint, words: words.take(MAX_WORDS).collect() })
    };
    lower.lines().enumerate().filter_map(error_in).take(MAX_LINES).collect()
}

/// What stands in quotes, then what stands before the last colon unless it is a sentence, then each word that has
/// a slash or a dot.
fn words(line: &str) -> impl Iterator<Item = &str> {
    // A program may begin its complaint with its own path, which is read-only too.
    let is_program = |name: &str| name.starts_with('/') && name.contains("bin/");
    let line = line
        .split_once(": ")
        .filter(|(first, rest)| is_program(first) && rest.contains(": "))
        .map_or(line, |(_, rest)| rest);
    let quoted = line.split(['\'', '"', '`', '‘', '’']).skip(1).step_by(2);
    let field = line.rsplit(": ").nth(1).filter(|field| field.split(' ').count() <= MAX_WORDS_IN_NAME);
    let bare = line.split(|c: char| c.is_whitespace() || "'\"`‘’:,()[]".contains(c));
    let last_word = line.rsplit(": ").nth(1).and_then(|field| field.rsplit(' ').next());
    let unquoted =
        field.filter(|field| !field.contains('/') || !field.contains(' ') || field.starts_with('/'));
    quoted
        .chain(unquoted)
        .chain(bare.filter(|word| word.contains(['/', '.'])))
        .chain(last_word)
        .chain(field)
        .filter(|word| !word.is_empty() && !word.ends_with("Exception"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_among_the_words_in_each_runtimes_form() {
        for (output, errno, path) in [
            ("touch: cannot touch 'a b': Read-only file system", Errno::ReadOnly, "a b"),
            ("/bin/bash: line 1: a b: Permission denied", Errno::Denied, "a b"),
            ("Error: EBUSY: resource busy or locked, rmdir '/p/a'", Errno::Busy, "/p/a"),
            ("FileNotFoundError: [Errno 2] No such file or directory: '../a'", Errno::Missing, "../a"),
            ("error: unable to create file a/b: Read-only file system", Errno::ReadOnly, "a/b"),
            ("error: unable to create file a: Read-only file system", Errno::ReadOnly, "a"),
            ("open /p/a: permission denied", Errno::Denied, "/p/a"),
            ("java.io.FileNotFoundException: a/b (Read-only file system)", Errno::ReadOnly, "a/b"),
            (
                "error: failed to write `/p/a`\n\nCaused by:\n  Read-only file system (os error 30)",
                Errno::ReadOnly,
                "/p/a",
            ),
        ] {
            let [line] = &find(output)[..] else { panic!("{output}") };
            assert!(line.errno == errno && line.words[0] == path, "{output}: {:?}", line.words);
            assert!(!line.words.contains(&"/bin/bash"));
        }
    }
}
