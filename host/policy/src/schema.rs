//! The table of keys that the parser works from, and `sandbox.schema.json`. Both are derived from [`Setting`].

use std::sync::LazyLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::setting::Setting;

pub struct Key {
    /// With its section, as in `network.allowNetwork`.
    pub name: String,
    /// The JSON Schema of its value.
    pub schema: Value,
}

pub static KEYS: LazyLock<Vec<Key>> = LazyLock::new(keys_of::<Setting>);

/// One key for each variant of an enum.
pub fn keys_of<T: JsonSchema>() -> Vec<Key> {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let root = settings.into_generator().into_root_schema_for::<T>().to_value();
    let key = |variant: &Value| {
        let (name, schema) = variant["properties"].as_object()?.iter().next()?;
        let mut schema = schema.clone();
        schema["description"] = variant["description"].clone();
        Some(Key { name: name.clone(), schema })
    };
    root["oneOf"].as_array().into_iter().flatten().filter_map(key).collect()
}

impl Key {
    pub fn section(&self) -> Option<&str> {
        self.name.split_once('.').map(|(section, _)| section)
    }

    pub fn is_list(&self) -> bool {
        self.schema["type"] == "array"
    }

    pub fn has_ports(&self) -> bool {
        self.schema["items"]["type"] == "integer"
    }

    pub fn is_map(&self) -> bool {
        self.schema["type"] == "object"
    }

    /// What its value must be, in words.
    pub fn expected(&self) -> String {
        if self.has_ports() {
            "a list of port numbers, from 1 to 65535".into()
        } else if self.is_list() {
            "a list of strings".into()
        } else if self.is_map() {
            "an object whose values are strings".into()
        } else if self.schema["type"] == "boolean" {
            "true or false".into()
        } else if self.schema["type"] == "integer" {
            "a whole number above 0".into()
        } else if let Some(values) = self.schema["enum"].as_array() {
            values.iter().map(Value::to_string).collect::<Vec<_>>().join(" or ")
        } else {
            self.schema["patternErrorMessage"].as_str().unwrap_or("a string").into()
        }
    }
}

#[cfg(test)]
pub mod tests {
    use std::{env, fs};

    use serde_json::json;

    use super::*;

    pub const UPDATE: &str = "UPDATE_GENERATED=1 cargo test --workspace generated";

    fn file_schema() -> Value {
        let mut root = json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "$comment": format!("Made from host/policy/src/setting.rs by `{UPDATE}`."),
            "title": "The policy of pi-sbx",
            "description": "Read from Pi's agent directory, then from the project's .pi/. Lists from both files are combined. For other settings the project's value wins.",
            "allowComments": true,
            "allowTrailingCommas": true,
            "type": "object",
            "additionalProperties": false,
            "properties": { "$schema": { "type": "string" }, "$comment": { "type": "string" } },
        });
        for key in KEYS.iter() {
            let (object, name) = match key.name.split_once('.') {
                Some((section, name)) => (&mut root["properties"][section], name),
                None => (&mut root, key.name.as_str()),
            };
            object["type"] = "object".into();
            object["additionalProperties"] = false.into();
            object["properties"][name] = key.schema.clone();
        }
        root
    }

    pub fn assert_current(name: &str, schema: &Value) {
        let (path, text) = (format!("{}/../../{name}", env!("CARGO_MANIFEST_DIR")), format!("{schema:#}\n"));
        if env::var_os("UPDATE_GENERATED").is_some() {
            fs::write(&path, &text).unwrap();
        }
        assert!(fs::read_to_string(path).unwrap() == text, "{name} is stale; run {UPDATE}");
    }

    #[test]
    fn the_generated_schema_is_current() {
        assert_current("sandbox.schema.json", &file_schema());
    }
}
