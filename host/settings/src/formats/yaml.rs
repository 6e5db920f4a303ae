//! YAML. A key's name is its whole path, with dots.

use yaml_rust2::{Yaml, YamlEmitter, YamlLoader};

use crate::importer::Importer;
use crate::keys::Keys;

pub fn filter(importer: &mut Importer, keys: Keys, text: &str) -> Result<String, String> {
    let documents = YamlLoader::load_from_str(text)
        .map_err(|error| format!("line {} is not valid YAML", error.marker().line()))?;
    let mut kept = String::new();
    if let Some(top) = documents.into_iter().next().and_then(|top| filter_value(importer, keys, "", top)) {
        YamlEmitter::new(&mut kept).dump(&top).map_err(|error| error.to_string())?;
    }
    Ok(kept + "\n")
}

fn filter_value(importer: &mut Importer, keys: Keys, key: &str, value: Yaml) -> Option<Yaml> {
    let text = match value {
        Yaml::String(text) => return importer.judge_expanded(keys, key, &text).map(Yaml::String),
        Yaml::Hash(entries) => {
            let entry = |(name, value): (Yaml, Yaml)| {
                let path = format!("{key}{}{}", if key.is_empty() { "" } else { "." }, name.as_str()?);
                // A registry's URL can be a key, and have a login in it.
                let is_clean = crate::secrets::without_url_secrets(&path) == path;
                Some((name, filter_value(importer, keys, &path, value).filter(|_| is_clean)?))
            };
            let kept: yaml_rust2::yaml::Hash = entries.into_iter().filter_map(entry).collect();
            return (!kept.is_empty()).then_some(Yaml::Hash(kept));
        }
        Yaml::Array(items) => {
            let kept: Vec<_> =
                items.into_iter().filter_map(|item| filter_value(importer, keys, key, item)).collect();
            return (!kept.is_empty()).then_some(Yaml::Array(kept));
        }
        Yaml::Boolean(flag) => flag.to_string(),
        Yaml::Integer(number) => number.to_string(),
        Yaml::Real(ref number) => number.clone(),
        Yaml::Null | Yaml::Alias(_) | Yaml::BadValue => return None,
    };
    importer.judge(keys, key, &text).map(|_| value)
}
