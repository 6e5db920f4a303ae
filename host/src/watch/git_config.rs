//! Reads git's configuration well enough to tell what ordinary work writes from all else.
//!
//! What it does not understand becomes a setting that is not harmless, so a mistake here warns.

use std::iter::Peekable;
use std::rc::Rc;
use std::str::Chars;

use sha2::{Digest, Sha256};

/// Each setting is judged with its header, so a longer one gives way to its digest.
const MAX_HEADER_BYTES: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub struct Setting {
    /// The header between its brackets.
    section: Rc<str>,
    /// In lower case.
    key: String,
    pub value: String,
}

impl Setting {
    pub fn is(&self, section: &str, key: &str) -> bool {
        self.key == key
            && self
                .section
                .split([' ', '\t', '.'])
                .next()
                .is_some_and(|own| own.eq_ignore_ascii_case(section))
    }

    /// Whether branching, pushing and setting one's name write it, and it can start no program.
    pub fn is_harmless(&self) -> bool {
        // Where a remote's name belongs, git also takes a URL or a path.
        let is_remote =
            || self.value == "." || self.value.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
        ["merge", "rebase", "description", "vscode-merge-base"].iter().any(|key| self.is("branch", key))
            || ["remote", "pushremote"].iter().any(|key| self.is("branch", key) && is_remote())
            || ["name", "email"].iter().any(|key| self.is("user", key))
            || self.is("lfs", "repositoryformatversion")
    }
}

pub fn digest<'a>(settings: impl Iterator<Item = &'a Setting>) -> [u8; 32] {
    let mut digest = Sha256::new();
    for part in settings.flat_map(|Setting { section, key, value }| [&**section, key, value]) {
        digest.update(part.len().to_le_bytes());
        digest.update(part);
    }
    digest.finalize().into()
}

pub fn parse(text: &str) -> Vec<Setting> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut chars = text.chars().peekable();
    let (mut settings, mut section) = (Vec::new(), Rc::<str>::from(""));
    while let Some(c) = chars.next() {
        match c {
            ' ' | '\t' | '\n' => {}
            '#' | ';' => skip_line(&mut chars),
            '[' => section = header(&mut chars).into(),
            _ => {
                let mut key = String::from(c);
                key.extend(std::iter::from_fn(|| chars.next_if(|c| !" \t\n=".contains(*c))));
                while chars.next_if(|c| " \t".contains(*c)).is_some() {}
                chars.next_if_eq(&'=');
                settings.push(Setting {
                    section: section.clone(),
                    key: key.to_lowercase(),
                    value: value(&mut chars),
                });
            }
        }
    }
    settings
}

fn skip_line(chars: &mut Peekable<Chars>) {
    chars.find(|&c| c == '\n');
}

fn header(chars: &mut Peekable<Chars>) -> String {
    let (mut header, mut quoted) = (String::new(), false);
    while let Some(c) = chars.next().filter(|&c| c != '\n' && (quoted || c != ']')) {
        quoted ^= c == '"';
        header.push(c);
        header.extend((c == '\\').then(|| chars.next()).flatten());
    }
    if header.len() > MAX_HEADER_BYTES { format!("{:x?}", &Sha256::digest(header)[..]) } else { header }
}

fn value(chars: &mut Peekable<Chars>) -> String {
    let (mut value, mut quoted, mut spaces) = (String::new(), false, String::new());
    while let Some(c) = chars.next().filter(|&c| c != '\n') {
        match c {
            ' ' | '\t' | '\r' if !quoted => spaces.extend((!value.is_empty()).then_some(c)),
            '#' | ';' if !quoted => {
                skip_line(chars);
                break;
            }
            _ => {
                value.extend(spaces.drain(..));
                match (c, (c == '\\').then(|| chars.next()).flatten()) {
                    ('"', _) => quoted = !quoted,
                    (_, Some('\n')) => {}
                    (_, Some('n')) => value.push('\n'),
                    (_, Some('t')) => value.push('\t'),
                    (_, Some('b')) => value.push('\u{8}'),
                    (c, escaped) => value.push(escaped.unwrap_or(c)),
                }
            }
        }
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    fn obeyed(text: &str) -> Vec<String> {
        let settings = parse(text).into_iter().filter(|setting| !setting.is_harmless());
        settings.map(|Setting { section, key, value }| format!("{section}.{key}={value}")).collect()
    }

    #[test]
    fn a_command_cannot_hide_among_harmless_settings() {
        for (text, expected) in [
            ("[branch \"a]b\"]\n\tremote = origin\n\tmerge = refs/heads/a\n", vec![]),
            ("[branch \"a\"] [core] Pager = \"x # y\" ; z\n", vec!["core.pager=x # y"]),
            ("[user]\nname = a # \\\n[core]\npager = x\n", vec!["core.pager=x"]),
            ("[alias]\na = !x \\\n[user]\nname = y\n", vec!["alias.a=!x [user]", "alias.name=y"]),
            ("[user]\nname = a\\\\\n[core]\npager = x\n", vec!["core.pager=x"]),
            ("[branch \"a\"]\nremote = ext::sh\n", vec!["branch \"a\".remote=ext::sh"]),
            ("\u{feff}[core]\r\nhooksPath = a b\r\n", vec!["core.hookspath=a b"]),
        ] {
            assert_eq!(obeyed(text), expected, "{text}");
        }
    }
}
