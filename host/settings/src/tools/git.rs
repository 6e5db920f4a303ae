//! Git's global settings. Each included file is filtered into a file of its own, and stays behind its
//! condition, so git in the sandbox decides when it applies.

use std::path::{Path, PathBuf};

use pi_sbx_base::files::read_bounded;
use pi_sbx_base::git::config::{Config, Entry};
use pi_sbx_base::paths::{ResolvedPath, expand_home};

use super::git_conditions::may_hold;
use super::git_keys::KEYS;
use crate::importer::{Importer, Place};
use crate::secrets::without_url_secrets;

const INCLUDED: &str = ".config/git/included";
/// Git's own limit.
const MAX_DEPTH: usize = 10;
const MAX_INCLUDES: usize = 100;
const MAX_HIDDEN_BYTES: u64 = 1 << 20;

#[derive(Default)]
struct Reader {
    includes: usize,
    ignore_file: Option<PathBuf>,
}

pub fn import(importer: &mut Importer) {
    let host = importer.host;
    let (xdg, own) =
        (host.in_config_home("git/config"), host.path_from(&["GIT_CONFIG_GLOBAL"], ".gitconfig"));
    let mut files = vec![(own, ".gitconfig")];
    if host.variable("GIT_CONFIG_GLOBAL").is_none() {
        files.insert(0, (xdg, ".config/git/config"));
    }
    let mut reader = Reader::default();
    for (from, to) in files {
        if !reader.import(importer, from.clone(), host.in_home(to), 0) {
            keep_identity(importer, &from, host.in_home(to));
        }
    }
    from_variables(importer);
    let ignore_file = reader.ignore_file.unwrap_or_else(|| host.in_config_home("git/ignore"));
    for (from, to) in [
        (ignore_file, ".config/git/ignore"),
        (host.in_config_home("git/attributes"), ".config/git/attributes"),
    ] {
        if !host.access.is_private(&ResolvedPath::new(&from).real) {
            importer.import(Place::new(from, host.in_home(to), ""), |_, text| Ok(text.into()));
        }
    }
}

impl Reader {
    fn import(&mut self, importer: &mut Importer, from: PathBuf, to: PathBuf, depth: usize) -> bool {
        importer.import(Place::new(from.clone(), to, ""), |importer, text| {
            let config = Config::parse(text.as_bytes())
                .ok_or("it is not valid; `git config --global --list` says where")?;
            Ok(config
                .entries()
                .filter_map(|entry| self.filter(importer, &Key::of(&entry), &from, depth))
                .collect())
        })
    }

    /// The lines that the sandbox gets for one entry of `file`.
    fn filter(&mut self, importer: &mut Importer, key: &Key, file: &Path, depth: usize) -> Option<String> {
        if key.name == "path" && ["include", "includeif"].contains(&key.section.as_str()) {
            return self.include(importer, key, file, depth);
        }
        if key.full() == "core.excludesfile"
            && let Some(path) = importer.named_path(&key.value)
            && !importer.host.access.can_redirect(&ResolvedPath::new(&path))
            && !importer.host.access.is_private(&ResolvedPath::new(&path).real)
            && importer.filtered_source().is_some()
        {
            // It is copied to git's default place, where the sandbox can add to it.
            self.ignore_file = Some(path);
            importer.record(key.full(), true);
            return None;
        }
        filter_key(importer, key)
    }

    fn include(&mut self, importer: &mut Importer, key: &Key, file: &Path, depth: usize) -> Option<String> {
        let (host, folder) = (importer.host, file.parent()?);
        let condition = match (key.section.as_str(), &key.subsection) {
            ("include", None) => None,
            ("includeif", Some(condition)) => Some(may_hold(host, condition, folder)?),
            _ => return None,
        };
        self.includes += 1;
        if depth == MAX_DEPTH || self.includes > MAX_INCLUDES {
            importer
                .lose(format!("its includes, because they are over {MAX_INCLUDES} or over {MAX_DEPTH} deep"));
            return None;
        }
        let from = folder.join(expand_home(&key.value, &host.project.home));
        // A file that git in the sandbox finds by itself is needed at its own path.
        let is_found =
            importer.filtered_source().is_none() || host.access.can_redirect(&ResolvedPath::new(&from));
        let to = if is_found { from.clone() } else { host.in_home(INCLUDED).join(self.includes.to_string()) };
        self.import(importer, from, to.clone(), depth + 1)
            .then(|| Key { subsection: condition, ..key.clone() }.line(&to.to_string_lossy()))
    }
}

fn filter_key(importer: &mut Importer, key: &Key) -> Option<String> {
    let mut key = key.clone();
    if let Some(url) = &mut key.subsection {
        let clean = without_url_secrets(url);
        let is_ssh = url.starts_with("ssh://") || (!url.contains("://") && url.contains(':'));
        // Without SSH, the URL that would be replaced may well work.
        if key.section == "url" && is_ssh && !importer.host.access.has_ssh() {
            importer.record(key.full(), false);
            return None;
        }
        if clean != *url {
            importer.lose_login(&format!("the login for {clean}"), true);
            *url = clean;
        }
    }
    match importer.judge(KEYS, &key.full(), &key.value) {
        Some(value) => Some(key.line(&value)),
        // Without its filter, git would commit a file as it is, perhaps in the clear. Now it fails instead.
        None if key.section == "filter" && ["clean", "process"].contains(&key.name.as_str()) => {
            Some(Key { name: "required".into(), ..key }.line("true"))
        }
        None => None,
    }
}

/// Adds the settings of `GIT_CONFIG_COUNT` and its like to the global file.
fn from_variables(importer: &mut Importer) {
    let host = importer.host;
    let count = host.variable("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0);
    let key = |index: usize| {
        let (section, rest) = host.variable(&format!("GIT_CONFIG_KEY_{index}"))?.split_once('.')?;
        let (subsection, name) =
            rest.rsplit_once('.').map_or((None, rest), |(url, name)| (Some(url.into()), name));
        let value = host.variables.get(&format!("GIT_CONFIG_VALUE_{index}"))?.clone();
        Some(Key { section: section.to_lowercase(), subsection, name: name.to_lowercase(), value })
    };
    for key in (0..count).map_while(key) {
        if let Some(line) = importer.within("GIT_CONFIG_COUNT", "", |importer| filter_key(importer, &key)) {
            importer.settings.files.entry(host.in_home(".gitconfig")).or_default().extend(line.bytes());
        }
    }
}

/// A rule that hides the whole home folder is no reason to refuse every commit, so it leaves the name and the email.
fn keep_identity(importer: &mut Importer, from: &Path, to: PathBuf) {
    let (access, resolved) = (importer.host.access, ResolvedPath::new(from));
    let denials: Vec<_> = [from, &resolved.real].into_iter().filter_map(|path| access.denial(path)).collect();
    if denials.is_empty() || denials.iter().any(|denial| !denial.covers_home) {
        return;
    }
    let Some(config) =
        read_bounded(&resolved.real, MAX_HIDDEN_BYTES).ok().and_then(|bytes| Config::parse(&bytes))
    else {
        return;
    };
    let identity = config.entries().filter(|entry| entry.is("user", "name") || entry.is("user", "email"));
    let lines: String = importer.within(&importer.host.short(from), "", |importer| {
        identity.filter_map(|entry| filter_key(importer, &Key::of(&entry))).collect()
    });
    importer.settings.files.insert(to, lines.into());
}

/// One entry, with its section and its name in lower case.
#[derive(Clone)]
struct Key {
    section: String,
    subsection: Option<String>,
    name: String,
    value: String,
}

impl Key {
    fn of(entry: &Entry) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (mut section, mut subsection) = (text(entry.section).to_lowercase(), entry.subsection.map(text));
        // `[a.b "c"]` is subsection `b.c` of section `a`.
        if let Some((first, rest)) = section.clone().split_once('.') {
            subsection = Some(subsection.map_or(rest.into(), |last| format!("{rest}.{last}")));
            section = first.into();
        }
        let value = if entry.has_value { text(&entry.value) } else { "true".into() };
        Self { section, subsection, name: text(entry.key).to_lowercase(), value }
    }

    fn full(&self) -> String {
        let parts = [Some(&self.section), self.subsection.as_ref(), Some(&self.name)];
        parts.into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(".")
    }

    fn line(&self, value: &str) -> String {
        let quoted = |text: &str| {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
        };
        let subsection =
            self.subsection.as_ref().map(|name| format!(" {}", quoted(name))).unwrap_or_default();
        format!("[{}{subsection}]\n\t{} = {}\n", self.section, self.name, quoted(value))
    }
}
