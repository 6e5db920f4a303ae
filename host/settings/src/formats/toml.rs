//! TOML. A key's name is its whole path, with dots.

use toml::{Table, Value};

use crate::importer::Importer;
use crate::keys::Keys;

pub fn filter(importer: &mut Importer, keys: Keys, text: &str) -> Result<String, String> {
    // The error's own text quotes the line, which may hold a secret.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("line {} is not valid TOML", before.matches('\n').count() + 1)
    })?;
    Ok(filter_table(importer, keys, "", table).to_string())
}

fn filter_table(importer: &mut Importer, keys: Keys, prefix: &str, table: Table) -> Table {
    let entry = |(key, value)| {
        let kept = filter_value(importer, keys, &format!("{prefix}{key}"), value)?;
        Some((key, kept))
    };
    table.into_iter().filter_map(entry).collect()
}

fn filter_value(importer: &mut Importer, keys: Keys, key: &str, value: Value) -> Option<Value> {
    match value {
        Value::String(text) => importer.judge(keys, key, &text).map(Value::String),
        Value::Table(table) => {
            let kept = filter_table(importer, keys, &format!("{key}."), table);
            (!kept.is_empty()).then_some(Value::Table(kept))
        }
        // A list is often a command line, so it comes whole or not at all.
        Value::Array(items) => {
            let words: Vec<_> = items.iter().filter_map(Value::as_str).collect();
            if words.len() == items.len() {
                importer.judge(keys, key, &words.join(" "))?;
            }
            let kept = items.into_iter().map(|item| filter_value(importer, keys, key, item));
            kept.collect::<Option<_>>().map(Value::Array)
        }
        other => importer.judge(keys, key, &other.to_string()).map(|_| other),
    }
}
