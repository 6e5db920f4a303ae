//! Formats with one key on a line.

use crate::importer::Importer;
use crate::keys::Keys;

/// npm's dialect of INI. Keys in a section are of no use to npm.
pub fn npmrc(importer: &mut Importer, keys: Keys, text: &str) -> String {
    let mut kept = String::new();
    for line in meaningful(text, &['#', ';']).map(str::trim).take_while(|line| !line.starts_with('[')) {
        let (key, value) =
            line.split_once('=').map_or((line, "true"), |(key, value)| (key.trim(), value.trim()));
        let (quote, value) = match unquoted(value) {
            Some(inner) => (&value[..1], inner),
            None => ("", value.split([';', '#']).next().unwrap_or(value).trim_end()),
        };
        let name = unquoted(key).unwrap_or(key).trim_end_matches("[]");
        if let Some(value) = importer.judge_expanded(keys, name, value) {
            kept += &format!("{key}={quote}{value}{quote}\n");
        }
    }
    kept
}

/// The `key "value"` of Yarn 1.
pub fn yarnrc(importer: &mut Importer, keys: Keys, text: &str) -> String {
    let mut kept = String::new();
    for line in meaningful(text, &['#']) {
        let Some((key, value)) = line.trim().split_once(char::is_whitespace) else { continue };
        let inner = value.trim().strip_prefix('"').and_then(|rest| rest.split('"').next());
        let bare = value.split_whitespace().next().unwrap_or_default();
        let name = unquoted(key).unwrap_or(key);
        let name = name.strip_prefix("--").map_or(name, |flag| flag.rsplit('.').next().unwrap_or(flag));
        if let Some(value) = importer.judge(keys, name, inner.unwrap_or(bare)) {
            kept +=
                &if inner.is_some() { format!("{key} \"{value}\"\n") } else { format!("{key} {value}\n") };
        }
    }
    kept
}

/// Python's dialect of INI, in which a line that is indented further goes on with the value.
pub fn python_ini(importer: &mut Importer, keys: Keys, text: &str) -> String {
    let mut entries: Vec<(usize, String)> = Vec::new();
    for line in meaningful(text, &['#', ';']) {
        let indent = line.len() - line.trim_start().len();
        match entries.last_mut() {
            Some((outer, entry)) if indent > *outer && !entry.starts_with('[') => {
                entry.extend(["\n", line.trim()])
            }
            _ => entries.push((indent, line.trim().into())),
        }
    }
    let mut kept = String::new();
    for (_, entry) in entries {
        if let Some((section, _)) = entry.split_once(']').filter(|_| entry.starts_with('[')) {
            kept += &format!("{section}]\n");
        } else if let Some((key, value)) = entry.split_once(['=', ':'])
            && let Some(value) = importer.judge(keys, key.trim(), value.trim())
        {
            kept += &format!("{} = {}\n", key.trim(), value.replace('\n', "\n    "));
        }
    }
    kept
}

/// Java's properties. Go's file of variables is a part of that format.
pub fn properties(importer: &mut Importer, keys: Keys, text: &str) -> String {
    let (mut kept, mut entry) = (String::new(), String::new());
    for line in text.lines().map(str::trim_start).chain([""]) {
        if entry.is_empty() && line.starts_with(['#', '!']) {
            continue;
        }
        entry += line;
        if (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
            entry.pop();
            continue;
        }
        let entry = std::mem::take(&mut entry);
        let Some((key, value)) = entry.split_once(['=', ':', ' ', '\t']) else { continue };
        let value = value.trim_start().strip_prefix(['=', ':']).unwrap_or(value).trim_start();
        // Tools that write this format escape a URL's colon, which would hide its login.
        if let Some(value) = importer.judge(keys, key, &value.replace("\\:", ":").replace("\\=", "=")) {
            kept += &format!("{key}={value}\n");
        }
    }
    kept
}

fn meaningful<'a>(text: &'a str, comment: &'a [char]) -> impl Iterator<Item = &'a str> {
    text.lines().filter(move |line| !line.trim().is_empty() && !line.trim_start().starts_with(comment))
}

fn unquoted(text: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}
