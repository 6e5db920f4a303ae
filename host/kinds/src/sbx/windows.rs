//! The Windows paths that `sbx.exe` lists, as WSL and the sandbox see them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pi_sbx_base::{Problem, Programs, QueryError};
use tokio::process::Command;

/// The answers of `wslpath` so far. Every poll lists every workspace, and a drive's place does not change.
pub type Translations = BTreeMap<String, PathBuf>;

/// The path in WSL, or `None` if this distribution cannot reach it.
pub async fn host_path(
    programs: &Programs,
    translated: &mut Translations,
    windows: &str,
) -> Result<Option<PathBuf>, Problem> {
    if sandbox_path(windows).is_none() {
        return Ok(None);
    }
    if let Some(path) = translated.get(windows) {
        return Ok(Some(path.clone()));
    }
    let output = match programs.query(Command::new("wslpath").args(["-u", windows])).await {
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
