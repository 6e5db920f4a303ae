//! Parses one `subagents.json`. The order of its rules is kept, since the last match wins.

use jsonc_parser::ast::{ObjectProp, Value};
use serde_json::json;

use super::field::{ALIASES, FIELDS, Field, IGNORED, MAX_SECONDS};
use super::roster::MAX_SUBAGENTS;
use super::rules::{Action, OWN_PERMISSIONS, Rule, permission_of};
use crate::foreign::near_miss;
use crate::jsonc::{Document, ParseError, error};

const MAX_NAME_BYTES: usize = 64;
const TOP_KEYS: [&str; 3] = ["maxSubagents", "subagents", "version"];
const SECTION_KEYS: [&str; 2] = ["agent", "permission"];
/// `@tintinweb/pi-subagents` keeps its settings in a file of the same name.
const FOREIGN_KEYS: [&str; 4] = ["maxConcurrent", "defaultMaxTurns", "graceTurns", "defaultJoinMode"];

#[derive(Debug, Default)]
pub struct Parsed {
    pub max_subagents: Option<u32>,
    pub rules: Vec<Rule>,
    pub agents: Vec<Definition>,
    /// Whole sentences on what has no effect.
    pub warnings: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Definition {
    pub name: String,
    pub fields: Vec<Field>,
    pub rules: Vec<Rule>,
}

/// `name` is what messages call the file.
pub fn parse(bytes: &[u8], name: &str) -> Result<Parsed, ParseError> {
    read(bytes, &|line| format!("{name}:{line}"))
}

/// An agent that an extension has registered. `definition` is JSON.
pub fn parse_registered(name: &str, definition: &str) -> Result<Parsed, ParseError> {
    let text = format!(r#"{{"subagents":{{"agent":{{{}:{definition}}}}}}}"#, json!(name));
    read(text.as_bytes(), &|_| format!("an extension's agent {name}"))
}

fn read(bytes: &[u8], place: &dyn Fn(usize) -> String) -> Result<Parsed, ParseError> {
    let document = Document::new(bytes)?;
    let mut reader = Reader { document: &document, place, parsed: Parsed::default() };
    if let Some(value) = document.value()? {
        reader.top(&value)?;
    }
    Ok(reader.parsed)
}

struct Reader<'a> {
    document: &'a Document,
    /// What messages call a line.
    place: &'a dyn Fn(usize) -> String,
    parsed: Parsed,
}

impl Reader<'_> {
    fn properties<'v, 't>(
        &self,
        what: &str,
        value: &'v Value<'t>,
    ) -> Result<Vec<&'v ObjectProp<'t>>, ParseError> {
        let object = value
            .as_object()
            .ok_or_else(|| error(self.document.line(value), format!("{what} must be an object")))?;
        Ok(object
            .properties
            .iter()
            .filter(|each| !matches!(each.name.as_str(), "$schema" | "$comment"))
            .collect())
    }

    fn warn(&mut self, line: usize, text: String) {
        self.parsed.warnings.push(format!("{}: {text}.", (self.place)(line)));
    }

    fn top(&mut self, value: &Value) -> Result<(), ParseError> {
        let properties = self.properties("the file", value)?;
        let is_shared = properties.iter().any(|each| FOREIGN_KEYS.contains(&each.name.as_str()));
        for property in properties {
            let (line, key, value) = (self.document.line(property), property.name.as_str(), &property.value);
            let number = value.as_number_lit().and_then(|number| number.value.parse::<u32>().ok());
            match key {
                "maxSubagents" => {
                    let wrong =
                        || error(line, format!("{key} must be a whole number from 0 to {MAX_SUBAGENTS}"));
                    self.parsed.max_subagents =
                        Some(number.filter(|max| *max <= MAX_SUBAGENTS).ok_or_else(wrong)?);
                }
                "version" if number == Some(1) => {}
                "version" => return Err(error(line, "this pi-sbx knows only version 1")),
                "subagents" => self.section(value)?,
                _ => {
                    if let Some(known) = near_miss(key, TOP_KEYS.into_iter()) {
                        return Err(error(line, format!("there is no key {key}; did you mean {known}?")));
                    }
                    if let Some(known) = near_miss(key, SECTION_KEYS.into_iter()) {
                        return Err(error(
                            line,
                            format!(
                                "{key} is in the wrong place; write {{\"subagents\": {{\"{known}\": …}}}}"
                            ),
                        ));
                    }
                    if has_denial(value) {
                        return Err(error(
                            line,
                            format!(
                                "there is no key {key}, and it looks like a rule; write it in subagents.permission"
                            ),
                        ));
                    }
                    if !is_shared {
                        self.warn(line, format!("there is no key {key}, so it has no effect"));
                    }
                }
            }
        }
        Ok(())
    }

    fn section(&mut self, value: &Value) -> Result<(), ParseError> {
        for property in self.properties("subagents", value)? {
            match property.name.as_str() {
                "permission" => {
                    let rules = self.permission(&property.value)?;
                    self.parsed.rules.extend(rules);
                }
                "agent" => {
                    for agent in self.properties("subagents.agent", &property.value)? {
                        let definition = self.agent(agent)?;
                        self.parsed.agents.push(definition);
                    }
                }
                key => return Err(unknown(self.document.line(property), "subagents", key, &SECTION_KEYS)),
            }
        }
        Ok(())
    }

    fn agent(&mut self, agent: &ObjectProp) -> Result<Definition, ParseError> {
        let name = agent.name.as_str();
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c));
        if !is_plain || !name.starts_with(char::is_alphanumeric) || name.len() > MAX_NAME_BYTES {
            let rule =
                format!("up to {MAX_NAME_BYTES} letters, digits and - _ . /, with a letter or a digit first");
            return Err(error(
                self.document.line(agent),
                format!("\"{name:.100}\" cannot name an agent; use {rule}"),
            ));
        }
        let (owner, mut definition) =
            (format!("agent {name}"), Definition { name: name.into(), ..Default::default() });
        for property in self.properties(&owner, &agent.value)? {
            let (line, key, value) = (self.document.line(property), property.name.as_str(), &property.value);
            match key {
                "permission" => definition.rules.extend(self.permission(value)?),
                // The older form comes first, so that `permission` overrides it.
                "tools" => _ = definition.rules.splice(..0, self.tools(value)?),
                _ if IGNORED.contains(&key) => self.warn(line, format!("{key} has no effect in pi-sbx")),
                _ => definition.fields.push(field(line, &owner, key, value)?),
            }
        }
        Ok(definition)
    }

    fn permission(&mut self, value: &Value) -> Result<Vec<Rule>, ParseError> {
        if value.as_object().is_none() {
            return Ok(vec![self.rule("*", "*", self.action(value)?, value)]);
        }
        let mut rules = Vec::new();
        for property in self.properties("permission", value)? {
            let name = self.permission_name(property)?;
            let value = &property.value;
            let patterns = match value.as_object() {
                Some(_) => self
                    .properties(name, value)?
                    .iter()
                    .map(|each| (each.name.as_str(), &each.value))
                    .collect(),
                None => vec![("*", value)],
            };
            for (pattern, action) in patterns {
                if pattern != "*" && !name.contains(['*', '?']) && !OWN_PERMISSIONS.contains(&name) {
                    let cause = format!(
                        "{name} takes no pattern, so \"{pattern}\" would never match; give it one action"
                    );
                    return Err(error(self.document.line(action), cause));
                }
                rules.push(self.rule(name, pattern, self.action(action)?, action));
            }
        }
        for (index, rule) in rules.iter().enumerate() {
            if let Some(later) = rules[index + 1..].iter().find(|later| later.overrides(rule)) {
                self.parsed.warnings.push(format!(
                    "{}: {rule} has no effect, because the last match wins. Put {later} before it.",
                    rule.origin
                ));
            }
        }
        Ok(rules)
    }

    fn tools(&mut self, value: &Value) -> Result<Vec<Rule>, ParseError> {
        let mut rules = Vec::new();
        for property in self.properties("tools", value)? {
            let (name, line) = (self.permission_name(property)?, self.document.line(property));
            let flag =
                property.value.as_boolean_lit().ok_or_else(|| error(line, "a tool must be true or false"))?;
            rules.push(self.rule(
                name,
                "*",
                if flag.value { Action::Allow } else { Action::Deny },
                &property.value,
            ));
        }
        Ok(rules)
    }

    /// Any name may be another extension's tool, but a slip in one of ours would void a denial.
    fn permission_name<'p>(&mut self, property: &'p ObjectProp) -> Result<&'p str, ParseError> {
        let (line, name) = (self.document.line(property), permission_of(property.name.as_str()));
        let tidy = name.trim().to_lowercase();
        if !OWN_PERMISSIONS.contains(&name) && OWN_PERMISSIONS.contains(&permission_of(&tidy)) {
            return Err(error(line, format!("there is no permission \"{name}\"; did you mean {tidy}?")));
        }
        if name.contains(|c: char| c.is_whitespace() || "()/".contains(c)) {
            let fix = r#"write a pattern under its tool, as in {"bash": {"rm *": "deny"}}"#;
            return Err(error(line, format!("\"{name:.100}\" cannot name a tool; {fix}")));
        }
        if name == "doom_loop" {
            self.warn(
                line,
                format!("{name} has no effect in pi-sbx; an agent's steps and timeout end a loop"),
            );
        } else if let Some(own) = near_miss(name, OWN_PERMISSIONS.into_iter().chain(["write"]))
            && own != name
            && !name.contains(['*', '?'])
        {
            self.warn(line, format!("{name} is taken for another extension's tool, and not for {own}"));
        }
        Ok(name)
    }

    fn action(&self, value: &Value) -> Result<Action, ParseError> {
        serde_json::from_value(value.clone().into())
            .map_err(|_| error(self.document.line(value), r#"an action must be "allow", "ask" or "deny""#))
    }

    fn rule(&self, permission: &str, pattern: &str, action: Action, at: &Value) -> Rule {
        let origin = (self.place)(self.document.line(at));
        Rule { permission: permission.into(), pattern: pattern.into(), action, origin, is_trusted: true }
    }
}

fn field(line: usize, owner: &str, key: &str, value: &Value) -> Result<Field, ParseError> {
    let name = ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, name)| name);
    let Some(known) = FIELDS.iter().find(|field| field.name == name) else {
        let names: Vec<_> = FIELDS.iter().map(|field| &*field.name).chain(["permission", "tools"]).collect();
        return Err(unknown(line, owner, key, &names));
    };
    match serde_json::from_value(json!({ name: serde_json::Value::from(value.clone()) })) {
        Ok(Field::Prompt(text)) if text.trim_start().starts_with("{file:") => {
            Err(error(line, "pi-sbx reads no {file:…}; write the prompt's text here"))
        }
        Ok(Field::Timeout(seconds)) if seconds.get() > MAX_SECONDS => {
            Err(error(line, format!("{key} is in seconds, and at most {MAX_SECONDS}")))
        }
        parsed => parsed.map_err(|_| error(line, format!("{key} must be {}", known.expected()))),
    }
}

fn unknown(line: usize, owner: &str, key: &str, known: &[&str]) -> ParseError {
    let hint = near_miss(key, known.iter().copied()).map_or_else(
        || format!("it can have {}", known.join(", ")),
        |known| format!("did you mean {known}?"),
    );
    error(line, format!("{owner} has no key {key}; {hint}"))
}

fn has_denial(value: &Value) -> bool {
    match value {
        Value::Object(object) => object.properties.iter().any(|each| has_denial(&each.value)),
        other => other.as_string_lit().is_some_and(|text| matches!(&*text.value, "deny" | "ask")),
    }
}
