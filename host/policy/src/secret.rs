//! An entry of `secrets`: where a value comes from, and which domains may get it. It holds no value.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::domain::{Pattern, Target};

/// GitHub, GitLab and Gitea take any name with a token.
const DEFAULT_USERNAME: &str = "x-access-token";

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretEntry {
    /// The domains that get the value: example.com, *.example.com, example.com:443.
    pub domains: Vec<Pattern>,
    /// A shell command of the host that prints the value. Without it, the value is the host's variable of this name.
    pub command: Option<String>,
    /// The name with which git logs in. The default is x-access-token.
    pub username: Option<String>,
}

/// It is shown without its command, which may spell the value out.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(into = "String")]
pub struct Secret {
    pub name: String,
    pub domains: Vec<Pattern>,
    pub command: Option<String>,
    pub username: String,
}

impl Secret {
    pub(crate) fn new(
        name: String,
        SecretEntry { domains, command, username }: SecretEntry,
    ) -> Result<Self, &'static str> {
        let username = username.unwrap_or(DEFAULT_USERNAME.into());
        if ["HOME", "PATH"].contains(&name.as_str()) {
            Err("commands need that variable, so give the secret another name")
        } else if domains.is_empty() || domains.iter().any(Pattern::is_any_site) {
            Err("name each domain that may get it, such as \"github.com\"")
        } else if command.as_ref().is_some_and(|text| text.trim().is_empty() || text.contains('\0')) {
            Err("its command must be a line for the shell")
        } else if username.is_empty() || username.contains(|c: char| c.is_control() || c == ':') {
            Err("its username must be one line, with no colon")
        } else {
            Ok(Self { name, domains, command, username })
        }
    }

    pub fn is_for(&self, target: &Target) -> bool {
        self.domains.iter().any(|pattern| pattern.matches(target))
    }

    /// What commands see. It is the same in every session, so that one which is saved in a file keeps working.
    pub fn placeholder(&self) -> String {
        format!("pi-sbx-secret-{}-placeholder", self.name)
    }
}

impl From<Secret> for String {
    fn from(Secret { name, domains, command, .. }: Secret) -> Self {
        let domains: Vec<_> = domains.iter().map(Pattern::to_string).collect();
        let source = if command.is_some() { "its command" } else { "the host's variable" };
        format!("{name} for {}, from {source}", domains.join(", "))
    }
}
