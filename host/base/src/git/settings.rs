//! A configuration file as a map of keys to values, for comparing two files and carrying changes over.

use std::collections::BTreeMap;
use std::fmt;

use bstr::ByteSlice;
use gix_config::File;
use gix_config::file::Metadata;

use super::config::Config;

/// The limit on a subsection's name, which each of its keys repeats.
const MAX_NAME_BYTES: usize = 1024;
const MAX_ENTRIES: usize = 20_000;

/// The section and the name are in lower case, as git compares them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub name: String,
}

impl Key {
    pub fn new(section: &str, subsection: Option<&[u8]>, name: &str) -> Self {
        Self {
            section: section.to_lowercase(),
            subsection: subsection.map(Into::into),
            name: name.to_lowercase(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subsection {
            Some(subsection) => write!(f, "{}.{}.{}", self.section, subsection.as_bstr(), self.name),
            None => write!(f, "{}.{}", self.section, self.name),
        }
    }
}

/// A key's new values. With none, it is removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: Key,
    pub values: Vec<Vec<u8>>,
}

#[derive(Clone, Default)]
pub struct Settings {
    values: BTreeMap<Key, Vec<Vec<u8>>>,
    /// The keys as the file orders them.
    order: Vec<Key>,
}

impl Settings {
    /// `None` if the text is not valid, could be read in two ways, or is over a limit.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let config = Config::parse(bytes).filter(|config| config.is_exact)?;
        let mut settings = Self::default();
        for (count, entry) in config.entries().enumerate() {
            let header_bytes = entry.section.len() + entry.subsection.map_or(0, <[u8]>::len);
            if count >= MAX_ENTRIES || header_bytes > MAX_NAME_BYTES {
                return None;
            }
            let key = Key::new(entry.section.to_str().ok()?, entry.subsection, entry.key.to_str().ok()?);
            if !settings.values.contains_key(&key) {
                settings.order.push(key.clone());
            }
            settings.values.entry(key).or_default().push(entry.value);
        }
        Some(settings)
    }

    pub fn get(&self, key: &Key) -> &[Vec<u8>] {
        self.values.get(key).map_or(&[], Vec::as_slice)
    }

    /// What turns `earlier` into these settings.
    pub fn changes_since(&self, earlier: &Self) -> Vec<Change> {
        let removed = earlier.order.iter().filter(|key| !self.values.contains_key(key));
        let changed = self.order.iter().filter(|key| self.get(key) != earlier.get(key));
        removed.chain(changed).map(|key| Change { key: key.clone(), values: self.get(key).into() }).collect()
    }
}

/// The text with these changes, and with its comments and all else as they were. The result is parsed
/// again, and is `None` unless it differs in exactly these keys, so no name or value can add another.
pub fn apply(bytes: &[u8], changes: &[Change]) -> Option<Vec<u8>> {
    let mut expected = Settings::parse(bytes)?.values;
    let mut file = File::from_bytes_no_includes(bytes, Metadata::api(), Default::default()).ok()?;
    for Change { key, values } in changes {
        let subsection = key.subsection.as_ref().map(|name| name.as_bstr());
        let named = file.sections_and_ids_by_name(&key.section).into_iter().flatten();
        let ids: Vec<_> = named
            .filter(|(section, _)| section.header().subsection_name() == subsection)
            .map(|(_, id)| id)
            .collect();
        for id in ids {
            let mut section = file.section_mut_by_id(id)?;
            while section.remove(&key.name).is_some() {}
            if values.is_empty() && section.num_values() == 0 {
                file.remove_section_by_id(id);
            }
        }
        for value in values {
            file.section_mut_or_create_new(&key.section, subsection)
                .ok()?
                .push(&key.name, Some(value.as_bstr()))
                .ok()?;
        }
        expected.insert(key.clone(), values.clone());
    }
    expected.retain(|_, values| !values.is_empty());
    let text = Vec::from(file.to_bstring());
    (Settings::parse(&text)?.values == expected).then_some(text)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn as_git_lists(text: &[u8]) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let git =
            Command::new("git").args(["config", "--list", "--null", "--file"]).arg(file.path()).output();
        String::from_utf8(git.unwrap().stdout).unwrap()
    }

    #[test]
    fn changes_are_carried_over_and_the_rest_of_the_text_stays() {
        let [before, after] = ["[a]\nx=1\n[b \"N\"]\ny=1\n", "[A]\nX=2\n[c \"d.e\"]\nz=1\nk=1\nk=2\n"]
            .map(|text| Settings::parse(text.as_bytes()).unwrap());
        for other in ["# Mine.\n[a]\n\tw = 0\n\tx = 1\n[b \"N\"]\n\ty = 1", "# Mine.\r\n[a]\r\nw=0\r\n"] {
            let text = apply(other.as_bytes(), &after.changes_since(&before)).unwrap();
            assert_eq!(as_git_lists(&text), "a.w\n0\0a.x\n2\0c.d.e.z\n1\0c.d.e.k\n1\0c.d.e.k\n2\0");
            assert!(text.starts_with(b"# Mine.") && !text.contains_str("[b"), "{}", text.as_bstr());
        }
    }

    #[test]
    fn no_name_or_value_adds_a_key() {
        for text in ["x\n[core]\npager=y", "x\\", "\" ; #", " x ", "x\"]\n[core]pager=y\n[a \"", "x\\\"]"] {
            let carried = |subsection: &str, value: &str| {
                let key = Key::new("branch", Some(subsection.as_bytes()), "description");
                let applied = apply(b"", &[Change { key, values: vec![value.into()] }]);
                applied
                    .map(|text| (as_git_lists(&text), format!("branch.{subsection}.description\n{value}\0")))
            };
            let (found, expected) = carried("a", text).unwrap();
            assert_eq!(found, expected);
            assert!(carried(text, "a").is_none_or(|(found, expected)| found == expected), "{text}");
        }
    }
}
