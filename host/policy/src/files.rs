//! Finds and reads the `sandbox.json` files of a project, and others that are kept beside them.

use std::io::ErrorKind;
use std::path::PathBuf;

use pi_sbx_base::files::read_bounded;
use pi_sbx_base::text::decode;
use pi_sbx_base::{Problem, Project};
use sha2::{Digest, Sha256};

use crate::jsonc::invalid_file;
use crate::parse::{self, Parsed};

pub const PROJECT_FILE: &str = ".pi/sandbox.json";
pub const USER_FILE: &str = "sandbox.json";
pub const INCLUDE_FILE: &str = ".worktreeinclude";
const PAGE: &str = "docs/local.md";
pub const MAX_FILE_BYTES: u64 = 256 << 10;

pub struct PolicyFile {
    pub path: PathBuf,
    /// What messages call it.
    pub name: String,
    /// The folder that holds its `.pi`. The user's own file has none.
    pub project: Option<PathBuf>,
}

pub struct FileContent {
    pub content: Parsed,
    /// The SHA-256 of its bytes, which is what an approval is given for.
    pub digest: String,
}

pub fn find(project: &Project) -> Vec<PolicyFile> {
    find_named(project, USER_FILE)
}

/// The files that exist: the user's, then each project's from the outermost down to the workspace.
/// The search does not stop at a repository's top, since a sandbox can run `git init`.
pub fn find_named(project: &Project, file_name: &str) -> Vec<PolicyFile> {
    let (mut files, relative) = (Vec::new(), format!(".pi/{file_name}"));
    for folder in project.folders() {
        let path = folder.join(&relative);
        let name = if folder == project.workspace { relative.clone() } else { path.display().to_string() };
        files.push(PolicyFile { path, name, project: Some(folder.into()) });
    }
    let own = project.agent_dir.join(file_name);
    files.push(PolicyFile { name: own.display().to_string(), path: own, project: None });
    // A file that cannot be looked at stays, so that reading it fails and its denials are not dropped.
    files.retain(|file| match file.path.symlink_metadata() {
        Ok(_) => true,
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
    });
    files.reverse();
    files
}

impl PolicyFile {
    /// Whether its text has this word, even if it does not parse.
    pub fn mentions(&self, word: &str) -> bool {
        read_bounded(&self.path, MAX_FILE_BYTES).is_ok_and(|bytes| decode(&bytes).0.contains(word))
    }

    /// `page` is the page of the docs that describes the file.
    pub fn bytes(&self, page: &str) -> Result<Vec<u8>, Problem> {
        read_bounded(&self.path, MAX_FILE_BYTES)
            .map_err(|error| invalid_file(format!("{} cannot be read: {error}.", self.name), page))
    }

    pub fn read(&self) -> Result<FileContent, Problem> {
        let bytes = self.bytes(PAGE)?;
        let content =
            parse::parse(&bytes, self.project.is_none()).map_err(|error| error.in_file(&self.name, PAGE))?;
        Ok(FileContent { content, digest: hex_digest(&bytes) })
    }
}

pub fn hex_digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
