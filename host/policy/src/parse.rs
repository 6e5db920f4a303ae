//! Parses one `sandbox.json` into settings that know their lines.
//!
//! Each list entry is deserialized by itself. That keeps its line, and lets a key appear twice.

use jsonc_parser::ast::{ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use serde_json::json;

use crate::schema::{KEYS, Key};
use crate::setting::Setting;

/// The keys of sandbox-runtime and pi-landstrip, which are ignored with a warning. Any other unknown key
/// is an error, since it may be a misspelt denial.
const FOREIGN_KEYS: &[&str] = &[
    "allowAppleEvents",
    "allowPty",
    "bwrapPath",
    "credentials",
    "enableWeakerNestedSandbox",
    "enableWeakerNetworkIsolation",
    "enabled",
    "filesystem.allowGitConfig",
    "filesystem.denyReadAlways",
    "filesystem.disabled",
    "git",
    "ignoreViolations",
    "javaAgentJarPath",
    "mandatoryDenySearchDepth",
    "network.allowAllUnixSockets",
    "network.allowMachLookup",
    "network.deniedDomainReasons",
    "network.deniedResolvedAddresses",
    "network.filterRequest",
    "network.httpProxyPort",
    "network.mitmProxy",
    "network.parentProxy",
    "network.socksProxyPort",
    "network.strictAllowlist",
    "network.tlsTerminate",
    "ripgrep",
    "seccomp",
    "shell",
    "socatPath",
    "windows",
];

#[derive(Debug, PartialEq)]
pub struct ParseError {
    pub line: usize,
    pub cause: String,
}

fn error(line: usize, cause: impl Into<String>) -> ParseError {
    ParseError { line, cause: cause.into() }
}

#[derive(Debug, Default, PartialEq)]
pub struct Parsed {
    /// Each setting with its line.
    pub settings: Vec<(usize, Setting)>,
    /// Each of other tools' keys with its line.
    pub ignored: Vec<(usize, String)>,
}

pub fn parse(bytes: &[u8]) -> Result<Parsed, ParseError> {
    let text = decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
    if text.trim().is_empty() {
        // A save that failed must not drop the denials unnoticed.
        return Err(error(1, "the file is empty; write {} for no rules"));
    }
    let options = ParseOptions { allow_missing_commas: false, ..Default::default() };
    let document = parse_to_ast(&text, &CollectOptions::default(), &options).map_err(|syntax| {
        error(syntax.line_display(), format!("{} at column {}", syntax.kind(), syntax.column_display()))
    })?;
    let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
    let mut reader = Reader { line_ends, parsed: Parsed::default() };
    if let Some(value) = &document.value {
        reader.object(None, value)?;
    }
    Ok(reader.parsed)
}

fn decode(bytes: &[u8]) -> Result<String, ParseError> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| error(1, "the text is not valid UTF-16"))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).map(Into::into).map_err(|invalid| {
            error(rest[..invalid.valid_up_to()].split(|byte| *byte == b'\n').count(), "the text is not UTF-8")
        }),
    }
}

struct Reader {
    line_ends: Vec<usize>,
    parsed: Parsed,
}

impl Reader {
    fn line(&self, node: &impl Ranged) -> usize {
        self.line_ends.partition_point(|at| *at < node.start()) + 1
    }

    fn object(&mut self, section: Option<&str>, value: &Value) -> Result<(), ParseError> {
        let Some(object) = value.as_object() else {
            return Err(error(
                self.line(value),
                format!("{} must be an object", section.unwrap_or("the policy")),
            ));
        };
        for property in &object.properties {
            let name = property.name.as_str();
            self.property(&section.map_or(name.into(), |section| format!("{section}.{name}")), property)?;
        }
        Ok(())
    }

    fn property(&mut self, name: &str, property: &ObjectProp) -> Result<(), ParseError> {
        let (line, value) = (self.line(property), &property.value);
        match KEYS.iter().find(|key| key.name == name) {
            Some(key) if key.is_list() => self.list(key, value)?,
            Some(key) => {
                let setting = deserialize(key, value).map_err(|_| wrong_type(line, key))?;
                self.parsed.settings.push((line, setting));
            }
            None if sections().any(|section| section == name) => self.object(Some(name), value)?,
            None if FOREIGN_KEYS.contains(&name) => self.parsed.ignored.push((line, name.into())),
            None if name == "$schema" || name == "$comment" => {}
            None => return Err(error(line, unknown_key(name))),
        }
        Ok(())
    }

    fn list(&mut self, key: &Key, value: &Value) -> Result<(), ParseError> {
        for element in &value.as_array().ok_or_else(|| wrong_type(self.line(value), key))?.elements {
            let line = self.line(element);
            let text = &element.as_string_lit().ok_or_else(|| wrong_type(line, key))?.value;
            let setting = deserialize(key, element)
                .map_err(|why| error(line, format!("{} has \"{text}\": {why}", key.name)))?;
            self.parsed.settings.push((line, setting));
        }
        Ok(())
    }
}

fn deserialize(key: &Key, value: &Value) -> serde_json::Result<Setting> {
    let value = match value {
        Value::StringLit(text) => json!(text.value),
        Value::BooleanLit(flag) => json!(flag.value),
        // No key takes any other type.
        _ => json!(null),
    };
    serde_json::from_value(json!({ &key.name: value }))
}

fn sections() -> impl Iterator<Item = &'static str> {
    KEYS.iter().filter_map(Key::section)
}

fn wrong_type(line: usize, key: &Key) -> ParseError {
    error(line, format!("{} must be {}", key.name, key.expected()))
}

fn unknown_key(name: &str) -> String {
    let letters =
        |key: &str| key.rsplit('.').next().unwrap_or(key).to_lowercase().replace(['_', '-', ' '], "");
    let keys: Vec<_> = KEYS.iter().map(|key| key.name.as_str()).collect();
    match keys.iter().copied().chain(sections()).find(|known| letters(known) == letters(name)) {
        Some(known) => format!("there is no key {name}; did you mean {known}?"),
        None => format!("there is no key {name}; the keys are {}", keys.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::setting::{MemorySize, PathGlob};

    const PLAIN: &str = "{\n\"filesystem\": {\"denyRead\": [\n\"a//b\"]},\n\"memoryLimit\": \"1.5G\"\n}";

    #[test]
    fn a_bom_crlf_comments_and_utf16_read_the_same() {
        let settings = vec![
            (3, Setting::DenyRead(PathGlob("a//b".into()))),
            (4, Setting::MemoryLimit(MemorySize { bytes: 3 << 29 })),
        ];
        let expected = Ok(Parsed { settings, ignored: Vec::new() });
        let marked = format!("\u{feff}{PLAIN}");
        for bytes in [
            PLAIN.into(),
            marked.replace('\n', "\r\n").into_bytes(),
            PLAIN.replace('\n', " /* a */ // b\n").replace(']', ",]").into_bytes(),
            PLAIN.replace('\n', " // b\r").into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ] {
            assert_eq!(parse(&bytes), expected);
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, line, cause) in [
            ("{\n\"mode\": \"enforce\"\n\"network\": {}}", 2, "comma"),
            (" \n", 1, "the file is empty"),
            ("```json\n{}", 1, "at column 1"),
            ("[]", 1, "must be an object"),
            ("{\n\"mode\": \"off\"}", 2, "\"enforce\" or \"shadow\""),
            ("{\"memoryLimit\": 4096}", 1, "with its unit"),
            ("{\"filesystem\": {\n\"denyRead\": \".env\"}}", 2, "a list of strings"),
            ("{\"filesystem\": {\"denyRead\": [\n\n\"a[\"]}}", 3, "unclosed"),
            ("{\"filesystem\": {\"denyRead\": [\"$HOME/a\"]}}", 1, "variables are not expanded"),
            ("{\"filesystem\": {\"deny_read\": []}}", 1, "did you mean filesystem.denyRead?"),
            ("{\"deniedDomains\": []}", 1, "did you mean network.deniedDomains?"),
            ("{\"network\": {\"allowedDomains\": [\"https://a.test\"]}}", 1, "no scheme"),
            ("{\"network\": {\"allowNetwork\": \"false\"}}", 1, "true or false"),
            ("{\"environment\": {\"pass\": [\"A=b\"]}}", 1, "not the name of an environment variable"),
        ] {
            let fault = parse(text.as_bytes()).unwrap_err();
            assert!(fault.line == line && fault.cause.contains(cause), "{text}: {fault:?}");
        }
    }

    #[test]
    fn a_key_may_be_repeated_or_written_with_its_section() {
        let text = "{filesystem: {denyRead: ['a'], denyRead: [], denyRead: ['b']},\n'filesystem.denyRead': ['c'],
                    environment: {pass: ['A']}, mode: 'shadow', network: {allowNetwork: true}, memoryLimit: '1G'}";
        let settings = parse(text.as_bytes()).unwrap().settings;
        let shown: Vec<_> = settings.iter().map(|(line, setting)| format!("{line} {setting}")).collect();
        assert_eq!(
            shown.join(", "),
            "1 denyRead a, 1 denyRead b, 2 denyRead c, 3 environment.pass A, 3 mode shadow, 3 allowNetwork true, \
             3 memoryLimit 1024M"
        );
    }

    #[test]
    fn no_key_takes_null_a_number_or_an_object() {
        assert_eq!(KEYS.len(), 12);
        for Key { name, .. } in KEYS.iter() {
            for value in ["null", "1e999", "{}", "{shadow: null}", "[[]]"] {
                let cause = parse(format!("{{\"{name}\": {value}}}").as_bytes()).unwrap_err().cause;
                assert!(cause.starts_with(&format!("{name} must be")), "{cause}");
            }
        }
    }
}
