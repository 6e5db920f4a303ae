//! The Windows paths that `sbx.exe` lists, as WSL and the sandbox see them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tokio::process::Command;
use tokio::sync::Mutex;

use crate::problem::Problem;
use crate::process::{QueryError, query};

/// Every poll lists every workspace, and a drive's place in WSL does not change.
static TRANSLATED: Mutex<BTreeMap<String, PathBuf>> = Mutex::const_new(BTreeMap::new());

/// `None` for a path that this distribution cannot reach, such as another one's.
pub async fn host_path(windows: &str) -> Result<Option<PathBuf>, Problem> {
    if sandbox_path(windows).is_none() {
        return Ok(None);
    }
    let mut translated = TRANSLATED.lock().await;
    if let Some(path) = translated.get(windows) {
        return Ok(Some(path.clone()));
    }
    let output = match query(Command::new("wslpath").args(["-u", windows])).await {
        Ok(output) => output,
        Err(QueryError::Failed { .. }) => return Ok(None),
        Err(error) => {
            return Err(Problem::new(
                format!("wslpath {error}, and the paths of sbx.exe mean nothing without it."),
                "Run Pi inside WSL2 with wslpath on PATH, or install a native sbx.",
            ));
        }
    };
    let path = PathBuf::from(String::from_utf8_lossy(&output).trim_end_matches(['\r', '\n']));
    Ok(path.is_absolute().then(|| translated.entry(windows.to_owned()).or_insert(path).clone()))
}

pub fn sandbox_path(windows: &str) -> Option<String> {
    let path = windows.replace('\\', "/");
    match path.as_bytes() {
        [b'/', b'/', ..] => Some(path[1..].to_owned()),
        [drive, b':', b'/', ..] if drive.is_ascii_alphabetic() => {
            Some(format!("/{}{}", char::from(drive.to_ascii_lowercase()), &path[2..]))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_windows_forms_have_a_place_in_the_sandbox() {
        assert_eq!(sandbox_path(r"C:\Users\me\p").unwrap(), "/c/Users/me/p");
        assert_eq!(
            sandbox_path(r"\\wsl.localhost\Ubuntu\home\me\p").unwrap(),
            "/wsl.localhost/Ubuntu/home/me/p"
        );
        assert_eq!(sandbox_path("-w"), None);
    }
}
