//! How a sandbox is named on the command line, in the footer and in a session.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SandboxId {
    pub kind: &'static str,
    /// Empty for a kind that has only one sandbox.
    pub name: String,
    /// Whether the name alone means this sandbox.
    is_bare: bool,
}

impl SandboxId {
    pub fn new(kind: &'static str, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), is_bare: false }
    }

    pub(crate) fn bare(self) -> Self {
        Self { is_bare: true, ..self }
    }

    /// Every text that names this sandbox, so that others can compare names without parsing them.
    pub fn spellings(&self) -> Vec<String> {
        let mut spellings = vec![self.to_string(), format!("{}:{}", self.kind, self.name)];
        spellings.dedup();
        spellings
    }
}

/// The shortest text that names this sandbox.
impl fmt::Display for SandboxId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.is_empty() {
            f.write_str(self.kind)
        } else if self.is_bare {
            f.write_str(&self.name)
        } else {
            write!(f, "{}:{}", self.kind, self.name)
        }
    }
}
