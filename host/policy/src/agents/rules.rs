//! A permission rule, and what it is matched against.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

pub const READ: &str = "read";
pub const EDIT: &str = "edit";
pub const BASH: &str = "bash";
pub const TASK: &str = "task";
pub const OUTSIDE: &str = "external_directory";
/// The permissions that pi-sbx itself asks for. Any other is the name of a tool.
pub const OWN_PERMISSIONS: [&str; 8] = [READ, EDIT, BASH, TASK, OUTSIDE, "grep", "glob", "list"];

/// The permission that a tool needs. A rule may use either name.
pub fn permission_of(tool: &str) -> &str {
    match tool {
        "write" | "patch" => EDIT,
        "find" => "glob",
        "ls" => "list",
        other => other,
    }
}

/// From the widest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Allow,
    Ask,
    Deny,
}

/// One thing that a call touches: a command, a path, a search pattern or an agent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resource {
    pub text: String,
    /// A path's forms that start with `/` or `~`, for the patterns that do.
    pub anchored: Vec<String>,
    /// The forms of a command with no variable, wrapper, quote or folder. Only `ask` and `deny` match them.
    pub bare: Vec<String>,
    /// The words by which a yes for the session also covers other commands.
    pub prefix: Option<String>,
    /// Whether only the shell knows which path or commands it stands for.
    pub is_uncertain: bool,
}

impl Resource {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub permission: String,
    pub pattern: String,
    pub action: Action,
    /// Its file and line.
    pub origin: String,
    /// A rule that is not trusted can only narrow.
    pub is_trusted: bool,
}

impl Rule {
    pub fn is_for(&self, permission: &str) -> bool {
        WildMatch::new(&self.permission).matches(permission)
    }

    /// Whether it gives another answer to all that an earlier rule matches.
    pub fn overrides(&self, earlier: &Self) -> bool {
        self.pattern == "*" && self.action != earlier.action && self.is_for(&earlier.permission)
    }

    pub fn matches(&self, permission: &str, resource: &Resource) -> bool {
        if !self.is_for(permission) {
            return false;
        }
        let forms = match permission {
            READ | EDIT | OUTSIDE | "list" => self.path_forms(),
            BASH => self.command_forms(),
            _ => vec![self.pattern.clone()],
        };
        // `**/` may stand for no folder. A set, since most forms come out the same.
        let forms: BTreeSet<_> = forms.into_iter().flat_map(|form| [form.replace("**/", ""), form]).collect();
        let bare = resource.bare.iter().filter(|_| self.restricts());
        forms.into_iter().any(|form| {
            let anchored = resource.anchored.iter().filter(|_| form.starts_with(['/', '~']));
            let form = WildMatch::new(&form);
            [&resource.text].into_iter().chain(anchored).chain(bare.clone()).any(|text| form.matches(text))
        })
    }

    /// Such a rule is read more widely than one that allows, so that no slip voids it.
    pub fn restricts(&self) -> bool {
        self.action != Action::Allow
    }

    fn path_forms(&self) -> Vec<String> {
        let pattern = self.pattern.strip_prefix("./").unwrap_or(&self.pattern);
        let pattern = pattern.strip_prefix("$HOME").map_or(pattern.into(), |rest| format!("~{rest}"));
        match pattern.strip_suffix('/').or(self.restricts().then_some(&pattern)) {
            Some(folder) => vec![folder.into(), format!("{folder}/*")],
            None => vec![pattern],
        }
    }

    fn command_forms(&self) -> Vec<String> {
        let mut tidy = self.pattern.split_whitespace().collect::<Vec<_>>().join(" ");
        // Claude Code writes `git *` as `git:*`.
        if let Some(start) = tidy.strip_suffix(":*").filter(|_| self.restricts()) {
            tidy = format!("{start} *");
        }
        // `git *` also stands for `git` alone.
        let alone = tidy.strip_suffix(" *").map(str::to_owned);
        alone.into_iter().chain([tidy, self.pattern.clone()]).collect()
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = format!("{:?}", self.action).to_lowercase();
        match (&*self.permission, &*self.pattern) {
            ("*", "*") => write!(f, "everything: {action}"),
            (permission, "*") => write!(f, "{permission}: {action}"),
            (permission, pattern) => write!(f, "{permission} \"{pattern}\": {action}"),
        }
    }
}
