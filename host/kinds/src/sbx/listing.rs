//! The output of `sbx ls --json`.

use pi_sbx_base::text::{decode, is_plain_name};
use serde::Deserialize;
use serde_json::{Deserializer, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub name: String,
    pub status: String,
    pub workspaces: Vec<Workspace>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workspace {
    /// Its path on the host. With `sbx.exe` that is a Windows path.
    pub host: String,
    /// Where it is mounted, if sbx says so.
    pub sandbox: Option<String>,
    pub writable: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ListingError {
    OldFormat,
    NotAList,
}

/// A row that makes no sense is skipped, so that one odd sandbox does not hide the others.
pub fn parse_listing(output: &[u8]) -> Result<Vec<Row>, ListingError> {
    match first_value(output) {
        Some(Value::Array(rows)) => Ok(rows.iter().filter_map(row).collect()),
        Some(Value::Object(wrapper)) if wrapper.contains_key("sandboxes") => Err(ListingError::OldFormat),
        _ => Err(ListingError::NotAList),
    }
}

/// The JSON that sbx has printed. A notice of an update can follow it.
pub fn first_value(output: &[u8]) -> Option<Value> {
    Value::deserialize(&mut Deserializer::from_str(&decode(output).0)).ok()
}

/// A name goes on a command line, where it must not be taken for an option.
pub fn is_name(name: &str) -> bool {
    is_plain_name(name, "-_+.")
}

fn row(row: &Value) -> Option<Row> {
    let name = row.get("name")?.as_str().filter(|name| is_name(name))?.to_owned();
    let status = row.get("status").and_then(Value::as_str).unwrap_or("unknown").to_owned();
    let texts = |key| row.get(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    let mut workspaces: Vec<_> = texts("workspaces")
        .map(split_access)
        .map(|(host, writable)| Workspace { host: host.into(), sandbox: None, writable })
        .collect();
    for mount in texts("mounts").filter_map(mount) {
        // A workspace with a place of its own is listed as `PATH:TARGET`.
        let with_target = format!("{}:{}", mount.host, mount.sandbox.as_deref().unwrap_or_default());
        match workspaces.iter_mut().find(|known| known.host == mount.host || known.host == with_target) {
            Some(known) => *known = Workspace { writable: known.writable && mount.writable, ..mount },
            None => workspaces.push(mount),
        }
    }
    Some(Row { name, status, workspaces })
}

fn split_access(text: &str) -> (&str, bool) {
    text.strip_suffix(":ro").map_or((text, true), |path| (path, false))
}

/// `host:guest[:ro]`. The guest's path is absolute, and a drive's colon comes before it.
fn mount(text: &str) -> Option<Workspace> {
    let (paths, writable) = split_access(text);
    let colon = paths.rfind(":/")?;
    Some(Workspace { host: paths[..colon].into(), sandbox: Some(paths[colon + 1..].into()), writable })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workspace(host: &str, sandbox: Option<&str>, writable: bool) -> Workspace {
        Workspace { host: host.into(), sandbox: sandbox.map(Into::into), writable }
    }

    #[test]
    fn odd_rows_are_skipped_and_the_rest_are_read() {
        let rows = parse_listing(
            br#"[null, 7, [], {"name": 1}, {"name": "--rm"}, {"name": "bare", "workspaces": "/x"},
                {"name": "dev", "status": "stopped", "new": {}, "workspaces": ["/a b:/work", 3, "/docs:ro"],
                 "mounts": ["/a b:/work", "C:\\data:/data:ro", "nonsense"]}]"#,
        );
        let dev = vec![
            workspace("/a b", Some("/work"), true),
            workspace("/docs", None, false),
            workspace("C:\\data", Some("/data"), false),
        ];
        assert_eq!(
            rows.unwrap(),
            [
                Row { name: "bare".into(), status: "unknown".into(), workspaces: vec![] },
                Row { name: "dev".into(), status: "stopped".into(), workspaces: dev },
            ]
        );
    }

    #[test]
    fn only_an_array_is_a_listing() {
        assert_eq!(parse_listing(b"\xef\xbb\xbf[]\r\n"), Ok(vec![]));
        assert_eq!(parse_listing("[]\n╭─ Update Available ─╮\n".as_bytes()), Ok(vec![]));
        assert_eq!(parse_listing(br#"{"sandboxes": []} Update"#), Err(ListingError::OldFormat));
        for output in ["", "null", "{}", "[", "Usage: sbx"] {
            assert_eq!(parse_listing(output.as_bytes()), Err(ListingError::NotAList), "{output}");
        }
    }
}
