//! One of git's configuration files as a flat list of entries. Includes are not followed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use gix_config::parse::{EventRef, Events};
use gix_config::value::normalize;

use crate::files::read_bounded;

pub const MAX_BYTES: u64 = 1 << 20;

pub struct Config {
    events: Events,
    /// False if the text had to be changed to be parsed. Two such files can differ and have equal entries.
    pub is_exact: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub section: &'a [u8],
    pub subsection: Option<&'a [u8]>,
    pub key: &'a [u8],
    /// Without its quotes and escapes.
    pub value: Vec<u8>,
    /// False for a key with no `=`, which git takes for true.
    pub has_value: bool,
}

impl Config {
    /// `None` if the file cannot be read, is too large, or is not valid.
    pub fn read(file: &Path) -> Option<Self> {
        Self::parse(&read_bounded(file, MAX_BYTES).ok()?)
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        if let Ok(events) = Events::from_bytes(bytes, None) {
            return Some(Self { events, is_exact: true });
        }
        // Git also takes a stray carriage return for a space, and skips entries before the first section.
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let text = [&b"[none]\n"[..], &text.replace("\r\n", "\n").replace("\r", " ")].concat();
        Some(Self { events: Events::from_bytes(&text, None).ok()?, is_exact: false })
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let (mut section, mut subsection, mut key) = (&b""[..], None, &b""[..]);
        let (mut raw_value, mut has_value) = (Vec::new(), false);
        self.events.iter().filter_map(move |event| {
            match event {
                EventRef::SectionHeader { name, subsection_name, .. } => {
                    (section, subsection) = (name, subsection_name.map(|name| &**name));
                }
                EventRef::SectionValueName(name) => (key, has_value) = (name, false),
                EventRef::KeyValueSeparator => has_value = true,
                EventRef::ValueNotDone(part) => raw_value.extend_from_slice(part),
                EventRef::Value(part) | EventRef::ValueDone(part) => {
                    raw_value.extend_from_slice(part);
                    let value = normalize(&raw_value[..]).to_vec();
                    raw_value.clear();
                    return Some(Entry { section, subsection, key, value, has_value });
                }
                _ => {}
            }
            None
        })
    }
}

impl Entry<'_> {
    /// Whether this is `key` in `section`, or in any of its subsections.
    pub fn is(&self, section: &str, key: &str) -> bool {
        // `[a.b "c"]` is subsection `b.c` of section `a`.
        let Some((own, rest)) = self.section.split_at_checked(section.len()) else { return false };
        own.eq_ignore_ascii_case(section.as_bytes())
            && matches!(rest, [] | [b'.', ..])
            && self.key.eq_ignore_ascii_case(key.as_bytes())
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.value))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::{self, RngSeed, TestRunner};

    use super::*;

    const PIECES: &[&str] = &[
        "\n[core]",
        "\n[Core]\n",
        "\n[a \"b]\\\"\"]",
        "\n[a.B]",
        "\nk = ",
        "\n\tPager=",
        "\r\nk=",
        "\nflag\n",
        "x",
        "y z",
        "\"\"",
        "\"# ; \"",
        "\"",
        "\\\n",
        "\\\\",
        "\\n",
        "\\\"",
        " # c",
        ";",
        "[user]",
        "\n",
        " ",
        "\r",
        "é",
        "\t",
        "\\b",
        "\\t",
        "\n[a.b.c]",
        "\n[a.b \"c\"]",
        "\n[a\t \"\\b\"]",
        "\nk-2 ",
        "\r\r\n",
    ];

    fn as_we_read(text: &str) -> Option<Vec<String>> {
        let row = |entry: Entry| {
            let name: Vec<_> =
                [Some(entry.section), entry.subsection, Some(entry.key)].into_iter().flatten().collect();
            String::from_utf8([name.join(&b'.').to_ascii_lowercase(), entry.value].join(&b'\n')).unwrap()
        };
        Some(Config::parse(text.as_bytes())?.entries().map(row).collect())
    }

    fn as_git_reads(text: &str) -> Option<Vec<String>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let git =
            Command::new("git").args(["config", "--list", "--null", "--file"]).arg(file.path()).output();
        let listed = String::from_utf8(git.ok().filter(|git| git.status.success())?.stdout).unwrap();
        let with_value = |row: &str| if row.contains('\n') { row.into() } else { format!("{row}\n") };
        Some(listed.split_terminator('\0').map(with_value).collect())
    }

    /// A difference could hide a setting that runs a program. Gits differ on the white space in a value.
    #[test]
    fn what_git_accepts_has_the_entries_that_git_sees() {
        let config = test_runner::Config {
            cases: 400,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        };
        let without_spaces = |rows: Vec<String>| rows.join("\0").replace([' ', '\t', '\r'], "");
        let accepted = Cell::new(0);
        let pieces = prop::collection::vec(prop::sample::select(PIECES), 0..10);
        let outcome = TestRunner::new(config).run(&pieces, |pieces| {
            let text = format!("\u{feff}[first]\nkey={}", pieces.concat());
            let (found, expected) = (as_we_read(&text), as_git_reads(&text));
            prop_assert!(found.is_some() || expected.is_none());
            if let Some((found, expected)) = found.zip(expected) {
                accepted.update(|count| count + 1);
                prop_assert_eq!(without_spaces(found), without_spaces(expected));
            }
            Ok(())
        });
        outcome.unwrap();
        assert!(accepted.get() > 100, "git accepted only {}, which proves little", accepted.get());
    }
}
