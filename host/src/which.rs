//! How a sandbox is named on the command line, in the footer and in a session.

use std::fmt;

use crate::kinds::{self, DEFAULT_KIND};
use crate::problem::Problem;

/// Words that mean host mode, and so need `sbx:` before them to name a sandbox.
pub const HOST_WORDS: [&str; 2] = ["off", "host"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Which {
    pub kind: &'static str,
    /// Empty for a kind that has only one sandbox.
    pub name: String,
}

impl Which {
    pub fn new(kind: &'static str, name: impl Into<String>) -> Self {
        Self { kind, name: name.into() }
    }

    pub fn parse(text: &str) -> Result<Self, Problem> {
        let invalid = |why: String| {
            let forms: Vec<_> = kinds::ALL.iter().map(|kind| kind.syntax()).collect();
            Problem::new(
                format!("\"{text}\" names no sandbox: {why}."),
                format!("Use {}, or off.", forms.join(", ")),
            )
            .lasting()
        };
        let (id, name) = match text.split_once(':') {
            Some(parts) => parts,
            None if is_nameless_kind(text) => (text, ""),
            None => (DEFAULT_KIND, text),
        };
        let kind = kinds::by_id(id).ok_or_else(|| invalid(format!("\"{id}\" is not a kind of sandbox")))?;
        kind.check_name(name).map_err(invalid)?;
        Ok(Self::new(kind.id(), name))
    }
}

fn is_nameless_kind(word: &str) -> bool {
    kinds::by_id(word).is_some_and(|kind| kind.check_name("").is_ok())
}

/// The shortest text that parses back to the same sandbox.
impl fmt::Display for Which {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_str();
        if name.is_empty() {
            f.write_str(self.kind)
        } else if self.kind == DEFAULT_KIND && !is_nameless_kind(name) && !HOST_WORDS.contains(&name) {
            f.write_str(name)
        } else {
            write!(f, "{}:{name}", self.kind)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_and_print_back() {
        for (text, kind, name, shown) in [
            ("dev", "sbx", "dev", "dev"),
            ("sbx:dev", "sbx", "dev", "dev"),
            ("sbx", "sbx", "sbx", "sbx"),
            ("local", "local", "", "local"),
            ("sbx:local", "sbx", "local", "sbx:local"),
            ("sbx:off", "sbx", "off", "sbx:off"),
        ] {
            let which = Which::parse(text).unwrap();
            assert_eq!((which.kind, which.name.as_str(), which.to_string().as_str()), (kind, name, shown));
        }
    }

    #[test]
    fn a_name_cannot_be_an_option_or_an_unknown_kind() {
        for text in ["", "-d", "sbx:", "a b", "vm:x", "local:x"] {
            assert!(Which::parse(text).unwrap_err().to_string().contains("names no sandbox"), "{text}");
        }
    }
}
