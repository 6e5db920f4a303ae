//! Tells the entries of git's configuration that ordinary work writes from all others.

use pi_sbx_base::git::config::{Config, Entry};
use sha2::{Digest, Sha256};

/// A hash of the entries that might run a program, if there are any. Any entry that is not known to be harmless might.
pub fn digest_of_risky_entries(config: &Config) -> Option<[u8; 32]> {
    let mut digest = Sha256::new();
    let mut add = |tag: u8, part: &[u8]| {
        digest.update([tag]);
        digest.update(part.len().to_le_bytes());
        digest.update(part);
    };
    let mut last_header = None;
    for entry in config.entries().filter(|entry| !is_harmless(entry)) {
        // A header is hashed once, or a long one over many entries would take minutes.
        if last_header.replace(entry.section.as_ptr()) != Some(entry.section.as_ptr()) {
            add(b'[', entry.section);
            entry.subsection.inspect(|subsection| add(b'"', subsection));
        }
        add(b'k', &entry.key.to_ascii_lowercase());
        add(b'=', &entry.value);
    }
    last_header.map(|_| digest.finalize().into())
}

/// Whether `git init`, branching, pushing or setting one's name writes this entry, and it can start no program.
fn is_harmless(entry: &Entry) -> bool {
    const HARMLESS: [(&str, &str); 13] = [
        ("core", "repositoryformatversion"),
        ("core", "filemode"),
        ("core", "bare"),
        ("core", "logallrefupdates"),
        ("core", "ignorecase"),
        ("core", "precomposeunicode"),
        ("branch", "merge"),
        ("branch", "rebase"),
        ("branch", "description"),
        ("branch", "vscode-merge-base"),
        ("user", "name"),
        ("user", "email"),
        ("lfs", "repositoryformatversion"),
    ];
    if entry.is("branch", "remote") || entry.is("branch", "pushremote") {
        // Where a remote's name belongs, git also takes a URL or a path.
        let name = String::from_utf8_lossy(&entry.value);
        return name == "." || name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    }
    HARMLESS.iter().any(|(section, key)| entry.is(section, key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_cannot_hide_among_harmless_entries() {
        for (text, expected) in [
            ("[branch \"a]b\"]\n\tremote = origin\n\tmerge = refs/heads/a\n", vec![]),
            ("[branch \"a\"] [core] Pager = \"x # y\" ; z\n", vec!["Pager=x # y"]),
            ("[user]\nname = a # \\\n[core]\npager = x\n", vec!["pager=x"]),
            ("[alias]\na = !x \\\n[user]\nname = y\n", vec!["a=!x [user]", "name=y"]),
            ("[user]\nname = a\\\\\n[core]\npager = x\n", vec!["pager=x"]),
            ("[branch \"a\"]\nremote = ext::sh\n", vec!["remote=ext::sh"]),
            ("\u{feff}[core]\r\nhooksPath = a b\r\n", vec!["hooksPath=a b"]),
        ] {
            let config = Config::parse(text.as_bytes()).unwrap();
            let risky = config.entries().filter(|entry| !is_harmless(entry));
            let shown = |entry: Entry| String::from_utf8([entry.key, &entry.value].join(&b'=')).unwrap();
            assert_eq!(risky.map(shown).collect::<Vec<_>>(), expected, "{text}");
        }
    }

    #[test]
    fn moving_an_entry_to_another_section_changes_the_digest() {
        let digest = |text: &str| digest_of_risky_entries(&Config::parse(text.as_bytes()).unwrap());
        let texts =
            ["[a]\nx=1\n[b]\ny=1", "[a]\nx=1\ny=1", "[a]\nx=1\n[a \"b\"]\ny=1", "[a]\nx=1\n[a \"\"]\ny=1"];
        assert_eq!(std::collections::BTreeSet::from(texts.map(digest)).len(), texts.len());
    }
}
