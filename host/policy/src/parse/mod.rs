//! Parses one `sandbox.json` into settings that know their lines.
//!
//! Each list entry is deserialized by itself. That keeps its line, and lets a key appear twice.

#[cfg(test)]
mod tests;

use jsonc_parser::ast::{ObjectProp, Value};
use jsonc_parser::common::Ranged;
use serde_json::json;

use crate::foreign::{self, EntryForm};
use crate::jsonc::{Document, ParseError, error};
use crate::schema::{KEYS, Key};
use crate::setting::Setting;

#[derive(Debug, Default, PartialEq)]
pub struct Parsed {
    /// Each setting with its line.
    pub settings: Vec<(usize, Setting)>,
    /// Each of other tools' keys and entries with its line.
    pub ignored: Vec<(usize, String)>,
    /// What may not mean what its writer thinks, with its line.
    pub warnings: Vec<(usize, String)>,
}

const SECRETS: &str = "secrets";

/// The user's own file may have secrets.
pub fn parse(bytes: &[u8], is_users_own: bool) -> Result<Parsed, ParseError> {
    let document = Document::new(bytes)?;
    let mut reader = Reader { document: &document, is_users_own, parsed: Parsed::default() };
    if let Some(value) = document.value()? {
        reader.object(None, &value)?;
    }
    Ok(reader.parsed)
}

struct Reader<'a> {
    document: &'a Document,
    is_users_own: bool,
    parsed: Parsed,
}

impl Reader<'_> {
    fn line(&self, node: &impl Ranged) -> usize {
        self.document.line(node)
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
        let own_name = foreign::own_name_for(name).filter(|_| strings_in(value) > 0).unwrap_or(name);
        match KEYS.iter().find(|key| key.name == own_name) {
            Some(key) if key.name == SECRETS => self.secrets(key, line, value)?,
            Some(key) if key.has_ports() => self.ports(key, value)?,
            Some(key) if key.is_list() => self.list(key, value)?,
            Some(key) if key.is_map() => self.map(key, value)?,
            Some(key) => {
                let value = match value {
                    Value::StringLit(text) => json!(text.value),
                    Value::BooleanLit(flag) => json!(flag.value),
                    // No key takes any other type.
                    _ => json!(null),
                };
                self.parsed
                    .settings
                    .push((line, deserialize(key, value).map_err(|_| wrong_type(line, key))?));
            }
            None if sections().any(|section| section == name) => self.object(Some(name), value)?,
            None if name == "$schema" || name.ends_with("$comment") => {}
            None => {
                if !foreign::is_known_key(name) {
                    if let Some(known) = foreign::near_miss(name, own_names()) {
                        return Err(error(line, format!("there is no key {name}; did you mean {known}?")));
                    }
                    self.refuse_denials(name, property)?;
                }
                self.parsed.ignored.push((line, name.into()));
            }
        }
        Ok(())
    }

    /// Fails on what looks like a denial in or under an unknown key. Ignoring it would open what it shuts.
    fn refuse_denials(&self, name: &str, property: &ObjectProp) -> Result<(), ParseError> {
        if strings_in(&property.value) > 0 && foreign::looks_like_denial(name) {
            let cause = format!(
                "there is no key {name}, and it looks like a denial; write it as filesystem.denyRead, \
                 filesystem.denyWrite or network.deniedDomains"
            );
            return Err(error(self.line(property), cause));
        }
        let mut inner = property.value.as_object().into_iter().flat_map(|object| &object.properties);
        inner.try_for_each(|inner| self.refuse_denials(&format!("{name}.{}", inner.name.as_str()), inner))
    }

    fn list(&mut self, key: &Key, value: &Value) -> Result<(), ParseError> {
        for element in &value.as_array().ok_or_else(|| wrong_type(self.line(value), key))?.elements {
            let line = self.line(element);
            let text = &element.as_string_lit().ok_or_else(|| wrong_type(line, key))?.value;
            let Some(setting) = self.entry(key, line, text)? else { continue };
            let trimmed =
                text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
            let is_padded = setting.path().is_some() && trimmed != text;
            let is_denial = setting.is_denial();
            self.parsed.settings.push((line, setting));
            if is_padded {
                // A name can begin or end with a space, but a denial must not be void because of a slip.
                let also = if is_denial { self.entry(key, line, trimmed).ok().flatten() } else { None };
                let effect = if also.is_some() {
                    "It is denied with and without them"
                } else {
                    "They count as part of it"
                };
                self.parsed.settings.extend(also.map(|setting| (line, setting)));
                let warning = format!("{} has \"{text}\", with spaces around the path. {effect}", key.name);
                self.parsed.warnings.push((line, warning));
            }
        }
        Ok(())
    }

    /// The setting for an entry of a list, unless it is ignored.
    fn entry(&mut self, key: &Key, line: usize, text: &str) -> Result<Option<Setting>, ParseError> {
        let why = match deserialize(key, json!(text)) {
            Ok(setting) => return Ok(Some(setting)),
            Err(why) => error(line, format!("{} has \"{text}\": {why}", key.name)),
        };
        match foreign::entry_form(&key.name, text) {
            EntryForm::Means(own) => deserialize(key, json!(own)).map(Some).map_err(|_| why),
            EntryForm::Unsupported => {
                self.parsed.ignored.push((line, format!("\"{text}\" in {}", key.name)));
                Ok(None)
            }
            EntryForm::Wrong => Err(why),
        }
    }

    fn ports(&mut self, key: &Key, value: &Value) -> Result<(), ParseError> {
        for element in &value.as_array().ok_or_else(|| wrong_type(self.line(value), key))?.elements {
            let line = self.line(element);
            let port = element.as_number_lit().and_then(|number| number.value.parse::<u16>().ok());
            self.parsed
                .settings
                .push((line, deserialize(key, json!(port)).map_err(|_| wrong_type(line, key))?));
        }
        Ok(())
    }

    /// Other tools have a key of this name too, so an entry that is not in our form gets only a warning.
    /// No message quotes a text of it, which may be a value.
    fn secrets(&mut self, key: &Key, line: usize, value: &Value) -> Result<(), ParseError> {
        const FORM: &str =
            r#"write it as "NAME": { "domains": ["example.com"], "command": "…" }, without its value"#;
        let Some(object) = value.as_object().filter(|_| self.is_users_own) else {
            let why = if self.is_users_own {
                FORM
            } else {
                "only the sandbox.json in Pi's agent directory may have it"
            };
            self.parsed.warnings.push((line, format!("{SECRETS} is left out: {why}")));
            return Ok(());
        };
        for property in &object.properties {
            let (line, name) = (self.line(property), property.name.as_str());
            let Some(entry) = property.value.as_object().filter(|entry| entry.get("domains").is_some())
            else {
                self.parsed.warnings.push((
                    line,
                    format!("the secret {name} is left out, since it has no \"domains\": {FORM}"),
                ));
                continue;
            };
            let entry = serde_json::Value::from(Value::Object(entry.clone()));
            let setting = deserialize(key, json!([name, entry])).map_err(|why| {
                let why = Some(why.to_string()).filter(|why| !why.starts_with("invalid type"));
                error(line, format!("{SECRETS} has \"{name}\": {}", why.as_deref().unwrap_or(FORM)))
            })?;
            self.parsed.settings.push((line, setting));
        }
        Ok(())
    }

    fn map(&mut self, key: &Key, value: &Value) -> Result<(), ParseError> {
        for property in &value.as_object().ok_or_else(|| wrong_type(self.line(value), key))?.properties {
            let (line, name) = (self.line(property), property.name.as_str());
            let text = &property.value.as_string_lit().ok_or_else(|| wrong_type(line, key))?.value;
            let setting = deserialize(key, json!([name, text]))
                .map_err(|why| error(line, format!("{} has \"{name}\": {why}", key.name)))?;
            self.parsed.settings.push((line, setting));
        }
        Ok(())
    }
}

fn deserialize(key: &Key, value: serde_json::Value) -> serde_json::Result<Setting> {
    serde_json::from_value(json!({ &key.name: value }))
}

/// How many strings a value is, or has as its elements.
fn strings_in(value: &Value) -> usize {
    match value {
        Value::Array(list) => list.elements.iter().map(strings_in).sum(),
        other => other.as_string_lit().iter().len(),
    }
}

fn own_names() -> impl Iterator<Item = &'static str> {
    KEYS.iter().map(|key| key.name.as_str()).chain(sections())
}

fn sections() -> impl Iterator<Item = &'static str> {
    KEYS.iter().filter_map(Key::section)
}

fn wrong_type(line: usize, key: &Key) -> ParseError {
    error(line, format!("{} must be {}", key.name, key.expected()))
}
