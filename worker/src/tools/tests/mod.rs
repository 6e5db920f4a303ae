//! What the comparison with Pi cannot show: faults, limits, and the departures in depth.

mod edit;
mod edit_laws;
mod read;
mod save;
mod search;

use std::fs;
use std::path::{Path, PathBuf};

use pi_sbx_protocol::{Answer, EditSpan, Reply, Request, SandboxPath, Tool};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::edit::{Edit, apply};

/// The body as text, or the failure's message.
type Outcome = Result<String, String>;

const READ: Tool = Tool::Read { offset: None, limit: None };

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// A file of zeros that takes no space.
    fn sparse(&self, name: &str, start: &[u8], bytes: u64) -> PathBuf {
        let path = self.file(name, start);
        fs::File::options().write(true).open(&path).unwrap().set_len(bytes).unwrap();
        path
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn call(tool: Tool, path: &Path, body: &str) -> Outcome {
    call_until(&CancellationToken::new(), tool, path, body)
}

fn call_until(cancel: &CancellationToken, tool: Tool, path: &Path, body: &str) -> Outcome {
    let request =
        Request { tool, path: SandboxPath::new(path), given_path: "f".into(), body_bytes: body.len() as u32 };
    match super::run(&request, body.into(), cancel).answer {
        Answer { reply: Reply::Failed { message }, .. } => Err(message),
        Answer { body, .. } => Ok(String::from_utf8_lossy(&body).into()),
    }
}

fn edit(path: &Path, old: &str, new: &str) -> Outcome {
    let edits = vec![EditSpan { old_bytes: old.len() as u32, new_bytes: new.len() as u32 }];
    call(Tool::Edit { edits }, path, &[old, new].concat())
}

fn grep(pattern: &str, limit: f64) -> Tool {
    let pattern = pattern.into();
    Tool::Grep { pattern, glob: None, ignore_case: false, literal: false, context: None, limit: Some(limit) }
}

#[track_caller]
fn assert_refused(outcome: Outcome, words: &str) {
    let message = outcome.unwrap_err();
    assert!(message.contains(words), "{message}");
}
