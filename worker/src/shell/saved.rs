//! The file in the sandbox that holds all of a long output.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::mem;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use pi_sbx_protocol::SavedOutput;

use crate::js;
use crate::tools::ToolError;

/// Enough that handing a write to another thread costs little beside the write.
const BATCH_BYTES: usize = 512 << 10;

pub struct Saved {
    folder: PathBuf,
    limit: u64,
    total_bytes: u64,
    unwritten: Vec<u8>,
    state: State,
}

#[derive(Default)]
enum State {
    #[default]
    Unneeded,
    Open(File, PathBuf),
    Failed(String),
}

impl Saved {
    pub fn new(folder: &Path, limit: u64) -> Self {
        Self { folder: folder.into(), limit, total_bytes: 0, unwritten: Vec::new(), state: State::Unneeded }
    }

    pub async fn push(&mut self, bytes: &[u8]) {
        if matches!(self.state, State::Failed(_)) {
            return;
        }
        self.total_bytes += bytes.len() as u64;
        self.unwritten.extend_from_slice(bytes);
        if self.unwritten.len() >= BATCH_BYTES {
            self.flush().await;
        }
    }

    /// Makes the file if there is none yet, and brings it up to date. A slow disk holds up this
    /// command alone.
    pub async fn flush(&mut self) {
        let (state, mut bytes) = (mem::take(&mut self.state), mem::take(&mut self.unwritten));
        let folder = self.folder.clone();
        let exceeded = (self.total_bytes > self.limit).then_some(self.limit);
        let written = tokio::task::spawn_blocking(move || {
            let state = state.opened(&folder).appended(&bytes, exceeded);
            bytes.clear();
            (state, bytes)
        });
        (self.state, self.unwritten) =
            written.await.unwrap_or_else(|error| (State::Failed(error.to_string()), Vec::new()));
    }

    pub fn location(&self) -> Option<SavedOutput> {
        match &self.state {
            State::Unneeded => None,
            State::Open(_, path) => Some(SavedOutput::Path(path.display().to_string())),
            State::Failed(reason) => Some(SavedOutput::Error(reason.clone())),
        }
    }
}

impl State {
    fn opened(self, folder: &Path) -> Self {
        let Self::Unneeded = self else { return self };
        let path = folder.join(format!("pi-bash-{:016x}.log", RandomState::new().hash_one(())));
        match File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Ok(file) => Self::Open(file, path),
            Err(error) => {
                Self::Failed(ToolError::System { error, call: "open", path: Some(path) }.to_string())
            }
        }
    }

    fn appended(mut self, bytes: &[u8], exceeded_limit: Option<u64>) -> Self {
        let Self::Open(file, path) = &mut self else { return self };
        let written = match exceeded_limit {
            Some(limit) => Err(format!("it is over the limit of {}; redirect it to a file", js::size(limit))),
            None => file
                .write_all(bytes)
                .map_err(|error| ToolError::System { error, call: "write", path: None }.to_string()),
        };
        let Err(reason) = written else { return self };
        // Part of the output would be taken for all of it, and would keep the disk full.
        fs::remove_file(path).ok();
        Self::Failed(reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn output_is_saved_up_to_the_limit_and_removed_beyond_it() {
        let folder = tempfile::tempdir().unwrap();
        let mut saved = Saved::new(folder.path(), 2048);
        saved.push(&[b'x'; 2048]).await;
        saved.flush().await;
        let Some(SavedOutput::Path(path)) = saved.location() else { panic!("not saved") };
        assert_eq!(fs::read(&path).unwrap(), [b'x'; 2048]);

        saved.push(b"x").await;
        saved.flush().await;
        let reason = "it is over the limit of 2.0KB; redirect it to a file";
        assert_eq!(saved.location(), Some(SavedOutput::Error(reason.into())));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
