//! The keys of `sandbox.json`. The parser, the schema and the display of a setting all come from here.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU16;

use pi_sbx_protocol::path_rules::compile_glob;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use crate::domain::Pattern;
use crate::secret::{Secret, SecretEntry};

const MIN_MEMORY_BYTES: u64 = 16 << 20;
/// Linux takes no more than 128 KiB for one variable.
const MAX_VALUE_BYTES: usize = 64 << 10;

/// One entry of a list, or the value of another key. The doc comments become the schema's descriptions.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum Setting {
    /// Paths or globs to share read-only.
    #[serde(rename = "filesystem.allowRead")]
    AllowRead(#[schemars(with = "Vec<PathGlob>")] PathGlob),

    /// Paths or globs to hide. The more specific rule wins.
    #[serde(rename = "filesystem.denyRead")]
    DenyRead(#[schemars(with = "Vec<PathGlob>")] PathGlob),

    /// Paths or globs to share writable.
    #[serde(rename = "filesystem.allowWrite")]
    AllowWrite(#[schemars(with = "Vec<PathGlob>")] PathGlob),

    /// Paths or globs to keep read-only. It always wins.
    #[serde(rename = "filesystem.denyWrite")]
    DenyWrite(#[schemars(with = "Vec<PathGlob>")] PathGlob),

    /// Reached without asking: example.com, *.example.com, example.com:443, 10.0.0.5.
    #[serde(rename = "network.allowedDomains")]
    AllowDomain(#[schemars(with = "Vec<Pattern>")] Pattern),

    /// Refused without asking. It always wins.
    #[serde(rename = "network.deniedDomains")]
    DenyDomain(#[schemars(with = "Vec<Pattern>")] Pattern),

    /// Let every public domain that is not denied through the proxy.
    #[serde(rename = "network.allowNetwork")]
    AllowNetwork(#[schemars(extend("default" = false))] bool),

    /// Let commands bind TCP ports on the sandbox's own loopback.
    #[serde(rename = "network.allowLocalBinding")]
    AllowBinding(#[schemars(extend("default" = true))] bool),

    /// Unix sockets of the host that commands may use.
    #[serde(rename = "network.allowUnixSockets")]
    AllowSocket(#[schemars(with = "Vec<PathGlob>")] PathGlob),

    /// Let git and ssh use your SSH agent, for hosts that the proxy allows.
    #[serde(rename = "network.allowSshAgent")]
    AllowSshAgent(#[schemars(extend("default" = false))] bool),

    /// Ports of the host's loopback that appear on the sandbox's localhost, in every kind of sandbox.
    #[serde(rename = "network.hostPorts")]
    HostPort(#[schemars(with = "Vec<NonZeroU16>")] NonZeroU16),

    /// Tokens that commands can use and cannot read, by variable name. Only your own file may have them.
    #[serde(rename = "secrets")]
    Secret(
        #[serde(deserialize_with = "named_secret")]
        #[schemars(with = "BTreeMap<String, SecretEntry>", extend("propertyNames" = { "pattern": NAME_PATTERN }))]
        Secret,
    ),

    /// Environment variables of the host to pass in, by name.
    #[serde(rename = "environment.pass")]
    PassVariable(#[schemars(with = "Vec<VariableName>")] VariableName),

    /// Environment variables to set, each with its value. Nothing in a value is expanded.
    #[serde(rename = "environment.set")]
    SetVariable(
        #[schemars(with = "BTreeMap<String, String>", extend("propertyNames" = { "pattern": NAME_PATTERN }))]
        Variable,
    ),

    /// A limit on the whole sandbox's memory, such as 4G.
    #[serde(rename = "memoryLimit")]
    MemoryLimit(MemorySize),

    /// shadow lets requests for any public domain pass, and reports those that enforce would refuse.
    #[serde(rename = "mode")]
    Mode(#[schemars(extend("default" = "enforce"))] Mode),
    /// Take checkpoints around each turn, so that it can be undone.
    #[serde(rename = "checkpoints.enabled")]
    Checkpoints(#[schemars(extend("default" = true))] bool),
    /// The limit on a project's checkpoints. A project's files, and its .git, may each have a quarter of it.
    #[serde(rename = "checkpoints.maxSize")]
    StoreLimit(#[schemars(extend("default" = "8G"))] MemorySize),
    /// A larger file is left out of checkpoints and copies.
    #[serde(rename = "checkpoints.maxFileSize")]
    FileLimit(#[schemars(extend("default" = "100M"))] MemorySize),
    /// A command that runs once in a new private copy, such as npm ci.
    #[serde(rename = "copy.setup")]
    SetUp(String),
    /// A command that runs in the sandbox on the merged files, and blocks an apply if it newly fails.
    #[serde(rename = "copy.check")]
    Check(String),
    /// The only paths or globs that an apply may change. A path must be in the list of each file that has one.
    #[serde(rename = "copy.applyPaths")]
    ApplyPath(#[schemars(with = "Vec<PathGlob>")] PathGlob),
}

fn named_secret<'a, D: Deserializer<'a>>(input: D) -> Result<Secret, D::Error> {
    let (VariableName(name), entry) = Deserialize::deserialize(input)?;
    Secret::new(name, entry).map_err(de::Error::custom)
}

impl Setting {
    pub fn is_denial(&self) -> bool {
        matches!(
            self,
            Self::DenyRead(_)
                | Self::DenyWrite(_)
                | Self::DenyDomain(_)
                | Self::AllowNetwork(false)
                | Self::AllowBinding(false)
        )
    }

    /// Whether it is one of the keys for checkpoints and copies that can need approval.
    pub fn is_of_history(&self) -> bool {
        matches!(
            self,
            Self::Checkpoints(_) | Self::StoreLimit(_) | Self::FileLimit(_) | Self::SetUp(_) | Self::Check(_)
        )
    }

    /// The path or glob, if this is an entry of a list of them.
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::AllowRead(path)
            | Self::DenyRead(path)
            | Self::AllowWrite(path)
            | Self::DenyWrite(path)
            | Self::ApplyPath(path)
            | Self::AllowSocket(path) => Some(&path.0),
            _ => None,
        }
    }

    /// The key as messages name it, and the value.
    pub fn key_and_value(&self) -> (String, String) {
        let Ok(Value::Object(object)) = serde_json::to_value(self) else {
            unreachable!("each variant has a value")
        };
        let (key, value) = object.into_iter().next().expect("the key is the variant's name");
        // The keys of these two sections are clear without it.
        let key = key.trim_start_matches("filesystem.").trim_start_matches("network.");
        (key.into(), value.as_str().map_or_else(|| value.to_string(), Into::into))
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, value) = self.key_and_value();
        write!(f, "{key} {value}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Enforce,
    Shadow,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("pattern" = "^([^~$]|~$|~/)"))]
pub struct PathGlob(pub String);

/// Refuses a path that would silently match nothing.
impl TryFrom<String> for PathGlob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.trim().is_empty() || text.contains('\0') {
            return Err("that is not a path".into());
        }
        if text.starts_with('$') {
            return Err("variables are not expanded; use ~ or the full path".into());
        }
        if text.starts_with('~') && text != "~" && !text.starts_with("~/") {
            return Err("only ~ and ~/ are expanded".into());
        }
        compile_glob(&text).map_err(|error| error.kind().to_string())?;
        Ok(Self(text))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("pattern" = NAME_PATTERN))]
pub struct VariableName(pub String);

const NAME_PATTERN: &str = "^[A-Za-z_][A-Za-z0-9_]*$";

impl TryFrom<String> for VariableName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, &'static str> {
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_name { Ok(Self(name)) } else { Err("that is not the name of an environment variable") }
    }
}

/// It is read from a name and a value, and shown as `NAME=value`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "(VariableName, String)", into = "String")]
pub struct Variable {
    pub name: String,
    pub value: String,
}

impl TryFrom<(VariableName, String)> for Variable {
    type Error = String;

    fn try_from((VariableName(name), value): (VariableName, String)) -> Result<Self, String> {
        if value.contains('\0') {
            return Err("a value cannot hold a NUL".into());
        }
        if value.len() > MAX_VALUE_BYTES {
            return Err(format!("its value is over the limit of {} KiB", MAX_VALUE_BYTES >> 10));
        }
        Ok(Self { name, value })
    }
}

impl From<Variable> for String {
    fn from(Variable { name, value }: Variable) -> Self {
        format!("{name}={value}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(extend("pattern" = "^[0-9.]+ ?[MGTmgt]([iI]?[Bb])?$", "patternErrorMessage" = EXPECTED_SIZE))]
pub struct MemorySize {
    pub bytes: u64,
}

const EXPECTED_SIZE: &str = "a size with its unit, such as \"4G\" or \"512M\", and at least 16M";

/// Units are powers of 1024, as for Docker and systemd.
impl TryFrom<String> for MemorySize {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        let (number, unit) =
            text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).ok_or(EXPECTED_SIZE)?);
        let shift = match unit.trim().to_ascii_uppercase().as_str() {
            "M" | "MB" | "MIB" => 20,
            "G" | "GB" | "GIB" => 30,
            "T" | "TB" | "TIB" => 40,
            _ => return Err(EXPECTED_SIZE),
        };
        let number: f64 = number.trim().parse().map_err(|_| EXPECTED_SIZE)?;
        let bytes = (number * (1u64 << shift) as f64) as u64;
        if bytes >= MIN_MEMORY_BYTES { Ok(Self { bytes }) } else { Err(EXPECTED_SIZE) }
    }
}

impl From<MemorySize> for String {
    fn from(size: MemorySize) -> Self {
        format!("{}M", size.bytes >> 20)
    }
}
