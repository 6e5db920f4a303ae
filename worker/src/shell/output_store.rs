//! The files in the sandbox that hold all of a long output.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::mem;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use pi_sbx_protocol::SavedOutput;

use crate::js;
use crate::process::on_thread;
use crate::tools::ToolError;

/// The size of one write. At this size, handing it to another thread costs little.
const BATCH_BYTES: usize = 512 << 10;

/// A worker's saved outputs. The oldest are deleted at a total size, since the temporary folder may be
/// in memory.
pub struct OutputStore {
    folder: PathBuf,
    file_bytes: u64,
    total_bytes: u64,
    files: Mutex<VecDeque<(PathBuf, u64)>>,
}

impl OutputStore {
    pub fn new(folder: &Path, file_bytes: u64, total_bytes: u64) -> Arc<Self> {
        Arc::new(Self { folder: folder.into(), file_bytes, total_bytes, files: Mutex::default() })
    }

    fn add(&self, path: PathBuf, bytes: u64) {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        files.push_back((path, bytes));
        if files.iter().map(|(_, bytes)| bytes).sum::<u64>() > self.total_bytes {
            files.retain(|(path, _)| path.exists());
        }
        let mut held: u64 = files.iter().map(|(_, bytes)| bytes).sum();
        while let Some((path, bytes)) = files.pop_front_if(|_| held > self.total_bytes) {
            fs::remove_file(path).ok();
            held -= bytes;
        }
    }
}

/// One command's whole output. The file is created only when it is needed.
pub struct OutputFile {
    store: Arc<OutputStore>,
    total_bytes: u64,
    unwritten: Vec<u8>,
    state: FileState,
}

#[derive(Default)]
enum FileState {
    #[default]
    Unneeded,
    Open(File, PathBuf),
    Failed(String),
}

impl OutputFile {
    pub fn new(store: Arc<OutputStore>) -> Self {
        Self { store, total_bytes: 0, unwritten: Vec::new(), state: FileState::Unneeded }
    }

    pub async fn push(&mut self, bytes: &[u8]) {
        if matches!(self.state, FileState::Failed(_)) {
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
        let store = self.store.clone();
        let exceeded = (self.total_bytes > store.file_bytes).then_some(store.file_bytes);
        let written = on_thread(move || {
            let state = state.opened(&store.folder).appended(&bytes, exceeded);
            bytes.clear();
            (state, bytes)
        });
        let written = match written {
            Ok(written) => written.await.map_err(|error| error.to_string()),
            Err(limit) => Err(limit.to_string()),
        };
        (self.state, self.unwritten) =
            written.unwrap_or_else(|reason| (FileState::Failed(reason), Vec::new()));
    }

    /// Counts the finished file towards the worker's total.
    pub async fn add_to_store(&self) {
        if let FileState::Open(_, path) = &self.state {
            let (store, path, bytes) = (self.store.clone(), path.clone(), self.total_bytes);
            if let Ok(added) = on_thread(move || store.add(path, bytes)) {
                added.await.ok();
            }
        }
    }

    pub fn location(&self) -> Option<SavedOutput> {
        match &self.state {
            FileState::Unneeded => None,
            FileState::Open(_, path) => Some(SavedOutput::Path(path.display().to_string())),
            FileState::Failed(reason) => Some(SavedOutput::Error(reason.clone())),
        }
    }
}

impl FileState {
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
        let mut saved = OutputFile::new(OutputStore::new(folder.path(), 2048, 4096));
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

    #[tokio::test]
    async fn the_oldest_outputs_make_way_and_removed_ones_do_not_count() {
        let folder = tempfile::tempdir().unwrap();
        let store = OutputStore::new(folder.path(), 10, 20);
        let save = async || {
            let mut saved = OutputFile::new(store.clone());
            saved.push(&[b'x'; 10]).await;
            saved.flush().await;
            saved.add_to_store().await;
            let Some(SavedOutput::Path(path)) = saved.location() else { panic!("not saved") };
            PathBuf::from(path)
        };
        let (first, second) = (save().await, save().await);
        fs::remove_file(second).unwrap();
        let third = save().await;
        assert!(first.exists());
        let fourth = save().await;
        assert_eq!([first, third, fourth].map(|path| path.exists()), [false, true, true]);
    }
}
