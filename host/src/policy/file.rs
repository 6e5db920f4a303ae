//! Reads one `sandbox.json` into settings that know their lines.

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use super::pattern::Pattern;
use super::{Mode, PathList, Setting, check_path};

const SECTIONS: [&str; 3] = ["filesystem", "network", "environment"];
const KEYS: [&str; 12] = [
    "filesystem.allowRead",
    "filesystem.denyRead",
    "filesystem.allowWrite",
    "filesystem.denyWrite",
    "network.allowedDomains",
    "network.deniedDomains",
    "network.allowNetwork",
    "network.allowLocalBinding",
    "network.allowUnixSockets",
    "environment.pass",
    "memoryLimit",
    "mode",
];
/// Those of sandbox-runtime and pi-landstrip. Any other key may be a misspelt denial, and is an error.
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
const SMALLEST_MEMORY: u64 = 16 << 20;

/// A line, and what is wrong there.
pub type Fault = (usize, String);

#[derive(Debug, Default, PartialEq)]
pub struct Parsed {
    pub settings: Vec<(usize, Setting)>,
    pub ignored: Vec<(usize, String)>,
}

pub fn parse(bytes: &[u8]) -> Result<Parsed, Fault> {
    let text = decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
    if text.trim().is_empty() {
        // A save that failed must not drop the denials unnoticed.
        return Err((1, "the file is empty; write {} for no rules".into()));
    }
    let options = ParseOptions { allow_missing_commas: false, ..Default::default() };
    let document = parse_to_ast(&text, &CollectOptions::default(), &options).map_err(|error| {
        (error.line_display(), format!("{} at column {}", error.kind(), error.column_display()))
    })?;
    let breaks = text.match_indices('\n').map(|(at, _)| at).collect();
    let mut reader = Reader { breaks, parsed: Parsed::default() };
    if let Some(value) = &document.value {
        reader.object("", value)?;
    }
    Ok(reader.parsed)
}

fn decode(bytes: &[u8]) -> Result<String, Fault> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| (1, "the text is not valid UTF-16".into()))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).map(Into::into).map_err(|error| {
            (rest[..error.valid_up_to()].split(|byte| *byte == b'\n').count(), "the text is not UTF-8".into())
        }),
    }
}

struct Reader {
    breaks: Vec<usize>,
    parsed: Parsed,
}

impl Reader {
    fn line(&self, node: &impl Ranged) -> usize {
        self.breaks.partition_point(|at| *at < node.start()) + 1
    }

    fn object(&mut self, section: &str, value: &Value) -> Result<(), Fault> {
        let name = if section.is_empty() { "the policy" } else { section };
        let object =
            value.as_object().ok_or_else(|| (self.line(value), format!("{name} must be an object")))?;
        for property in &object.properties {
            let name = property.name.as_str();
            let key = if section.is_empty() { name.into() } else { format!("{section}.{name}") };
            self.property(&key, self.line(property), &property.value)?;
        }
        Ok(())
    }

    fn property(&mut self, key: &str, line: usize, value: &Value) -> Result<(), Fault> {
        let paths = |list| move |text: &str| check_path(text).map(|()| Setting::Path(list, text.into()));
        let flag = || {
            value
                .as_boolean_lit()
                .map(|flag| flag.value)
                .ok_or((line, format!("{key} must be true or false")))
        };
        let setting = match key {
            "$schema" | "$comment" => return Ok(()),
            _ if SECTIONS.contains(&key) => return self.object(key, value),
            "filesystem.allowRead" => return self.list(key, value, paths(PathList::AllowRead)),
            "filesystem.denyRead" => return self.list(key, value, paths(PathList::DenyRead)),
            "filesystem.allowWrite" => return self.list(key, value, paths(PathList::AllowWrite)),
            "filesystem.denyWrite" => return self.list(key, value, paths(PathList::DenyWrite)),
            "network.allowUnixSockets" => return self.list(key, value, paths(PathList::Sockets)),
            "network.allowedDomains" => {
                return self.list(key, value, |text| text.parse().map(Setting::Allow));
            }
            "network.deniedDomains" => {
                return self.list(key, value, |text| text.parse::<Pattern>().map(Setting::Deny));
            }
            "environment.pass" => return self.list(key, value, variable),
            "network.allowNetwork" => Setting::AllowNetwork(flag()?),
            "network.allowLocalBinding" => Setting::AllowBinding(flag()?),
            "mode" => Setting::Mode(match value.as_string_lit().map(|text| &*text.value) {
                Some("enforce") => Mode::Enforce,
                Some("shadow") => Mode::Shadow,
                _ => return Err((line, "mode must be \"enforce\" or \"shadow\"".into())),
            }),
            "memoryLimit" => Setting::Memory(
                value.as_string_lit().and_then(|text| size(&text.value)).ok_or((
                    line,
                    "memoryLimit must be a size with its unit, such as \"4G\" or \"512M\", and at least 16M"
                        .into(),
                ))?,
            ),
            _ if FOREIGN_KEYS.contains(&key) => {
                self.parsed.ignored.push((line, key.into()));
                return Ok(());
            }
            _ => return Err((line, unknown(key))),
        };
        self.parsed.settings.push((line, setting));
        Ok(())
    }

    fn list(
        &mut self,
        key: &str,
        value: &Value,
        read: impl Fn(&str) -> Result<Setting, String>,
    ) -> Result<(), Fault> {
        let not_texts = |line| (line, format!("{key} must be a list of strings"));
        for element in &value.as_array().ok_or_else(|| not_texts(self.line(value)))?.elements {
            let line = self.line(element);
            let text = &element.as_string_lit().ok_or_else(|| not_texts(line))?.value;
            let setting = read(text).map_err(|why| (line, format!("{key} has \"{text}\": {why}")))?;
            self.parsed.settings.push((line, setting));
        }
        Ok(())
    }
}

fn unknown(key: &str) -> String {
    let letters =
        |key: &str| key.rsplit('.').next().unwrap_or(key).to_lowercase().replace(['_', '-', ' '], "");
    match KEYS.iter().chain(&SECTIONS).find(|known| letters(known) == letters(key)) {
        Some(known) => format!("there is no key {key}; did you mean {known}?"),
        None => format!("there is no key {key}; the keys are {}", KEYS.join(", ")),
    }
}

fn variable(name: &str) -> Result<Setting, String> {
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| Setting::Variable(name.into())).ok_or("that is not a variable's name".into())
}

/// Units are powers of 1024, as for Docker and systemd.
fn size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
    let shift = match unit.trim().to_ascii_uppercase().as_str() {
        "M" | "MB" | "MIB" => 20,
        "G" | "GB" | "GIB" => 30,
        "T" | "TB" | "TIB" => 40,
        _ => return None,
    };
    Some((number.trim().parse::<f64>().ok()? * (1u64 << shift) as f64) as u64)
        .filter(|bytes| *bytes >= SMALLEST_MEMORY)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const PLAIN: &str = "{\n\"filesystem\": {\"denyRead\": [\n\"a//b\"]},\n\"memoryLimit\": \"1.5G\"\n}";

    #[test]
    fn a_bom_crlf_comments_and_utf16_read_the_same() {
        let settings =
            vec![(3, Setting::Path(PathList::DenyRead, "a//b".into())), (4, Setting::Memory(3 << 29))];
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
            ("{\"environment\": {\"pass\": [\"A=b\"]}}", 1, "not a variable's name"),
        ] {
            let fault = parse(text.as_bytes()).unwrap_err();
            assert!(fault.0 == line && fault.1.contains(cause), "{text}: {fault:?}");
        }
    }

    #[test]
    fn the_schema_has_the_keys_that_are_read() {
        let schema: serde_json::Value =
            serde_json::from_str(include_str!("../../../sandbox.schema.json")).unwrap();
        let mut keys = BTreeSet::new();
        for (name, property) in schema["properties"].as_object().unwrap() {
            match property["properties"].as_object() {
                Some(inner) => keys.extend(inner.keys().map(|key| format!("{name}.{key}"))),
                None => keys.extend((!name.starts_with('$')).then(|| name.clone())),
            }
        }
        assert_eq!(keys, KEYS.map(String::from).into());
        for key in KEYS {
            let fault = parse(format!("{{\"{key}\": null}}").as_bytes()).unwrap_err();
            assert!(fault.1.starts_with(&format!("{key} must be")), "{fault:?}");
        }
    }
}
