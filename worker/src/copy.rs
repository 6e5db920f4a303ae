//! `pi-sbx-worker copy`: keeps a private copy of the project in the sandbox, and scans it for the controller.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pi_sbx_protocol::limits::CHUNK_BYTES;
use pi_sbx_tree::wire::{self, Open, Opened, Request};
use pi_sbx_tree::{
    Care, Change, Digest, Folder, HashOnly, Manifest, Scanner, Source, TreePath, copy_and_hash,
};

/// The file beside the copy that holds the controller's token.
const TOKEN_FILE: &str = ".pi-sbx-token";

/// Answers requests until the input ends.
pub fn serve_copy(input: impl Read, output: impl Write) -> io::Result<()> {
    let (mut input, mut output) =
        (BufReader::with_capacity(CHUNK_BYTES, input), BufWriter::with_capacity(CHUNK_BYTES, output));
    let mut copy = Copy::default();
    while let Some(request) = wire::receive_request(&mut input)? {
        match request {
            Request::Open(open) => wire::send_answer(&mut output, copy.open(open).as_ref())?,
            Request::Scan(options) => {
                if let Some(basis) = wire::receive_delta(&mut input, &copy.last)? {
                    copy.last = Arc::new(basis);
                }
                let scanned = copy.scanner.scan(&copy.root, &copy.last, &options, &|_| false, &HashOnly);
                wire::send_answer(&mut output, scanned.as_ref().map(|_| copy.token()))?;
                if let Ok(manifest) = scanned {
                    wire::send_delta(&mut output, &copy.last, &manifest)?;
                    copy.last = manifest;
                }
            }
            Request::Get(paths) => copy.get(&paths, &mut output)?,
            Request::Put(changes) => copy.put(&changes, &mut input, &mut output)?,
            Request::Mark(token) => {
                wire::send_answer(&mut output, fs::write(copy.holder.join(TOKEN_FILE), token).as_ref())?
            }
            Request::Discard => {
                wire::send_answer(&mut output, pi_sbx_tree::remove_all(&copy.holder).as_ref())?
            }
        }
        output.flush()?;
    }
    Ok(())
}

#[derive(Default)]
struct Copy {
    /// The folder that is named by the copy's id, and has the root in it.
    holder: PathBuf,
    root: PathBuf,
    donors: Vec<PathBuf>,
    scanner: Scanner,
    /// The manifest that both ends have.
    last: Arc<Manifest>,
}

impl Copy {
    fn open(&mut self, Open { homes, id, name, dropped, donors }: Open) -> io::Result<Opened> {
        let to_path = |bytes: Vec<u8>| PathBuf::from(OsString::from_vec(bytes));
        let (homes, name) = (homes.into_iter().map(to_path).collect::<Vec<_>>(), to_path(name));
        let usable = |home: &PathBuf| make_private(home).and_then(|()| make_private(&home.join(&id))).is_ok();
        let index = homes.iter().position(|home| home.join(&id).is_dir() && usable(home));
        let index = index.or_else(|| homes.iter().position(usable));
        let index = index.ok_or(io::Error::other("it has no folder that can be written"))?;
        let home = homes[index].canonicalize()?;
        self.donors = donors.into_iter().filter_map(|donor| to_path(donor).canonicalize().ok()).collect();
        for other in fs::read_dir(&home)?.flatten().filter(|other| other.file_name() != *id) {
            if dropped.iter().any(|dropped| other.file_name() == **dropped) {
                pi_sbx_tree::remove_all(&other.path()).ok();
            } else {
                self.donors.push(other.path().join(&name));
            }
        }
        self.holder = home.join(&id);
        self.root = self.holder.join(name);
        let token = self.token();
        fs::create_dir_all(&self.root)?;
        Ok(Opened { home: index as u32, token })
    }

    /// The token goes with the root, so that an empty folder made in its place cannot pass for the copy.
    fn token(&self) -> String {
        if !self.root.is_dir() {
            fs::remove_file(self.holder.join(TOKEN_FILE)).ok();
        }
        fs::read_to_string(self.holder.join(TOKEN_FILE)).unwrap_or_default()
    }

    /// A file that has shrunk or gone since the scan is padded. The controller sees that by its hash.
    fn get(&self, files: &[(TreePath, u64)], output: &mut impl Write) -> io::Result<()> {
        let folder = Folder::open(&self.root)?;
        let mut cursor = folder.cursor();
        for (path, size) in files {
            let sent =
                cursor.open_file(path).map_or(Ok(0), |(file, _)| io::copy(&mut file.take(*size), output))?;
            io::copy(&mut io::repeat(0).take(size - sent), output)?;
        }
        Ok(())
    }

    fn put(&self, changes: &[Change], input: &mut impl Read, output: &mut impl Write) -> io::Result<()> {
        let spool = fs::create_dir_all(&self.root).and_then(|()| tempfile::tempfile_in(&self.holder));
        let mut spool = match spool {
            Ok(file) => Spool { file, places: HashMap::new() },
            Err(error) => return wire::send_answer::<u64>(output, Err(&error)),
        };
        let donors: Vec<_> = self.donors.iter().filter_map(|donor| Folder::open(donor).ok()).collect();
        let mut cursors: Vec<_> = donors.iter().map(Folder::cursor).collect();
        let (mut seen, mut lacking) = (HashSet::new(), Vec::new());
        for Change { path, new, .. } in changes {
            let Some((digest, size)) = new.as_ref().and_then(|new| new.content()) else { continue };
            let mut donated = cursors.iter_mut().filter_map(|cursor| cursor.open_file(path).ok());
            if seen.insert(digest)
                && !donated.any(|(mut file, own)| own == size && spool.add(&mut file, digest, size).is_ok())
            {
                lacking.push((digest, size));
            }
        }
        wire::send_answer(output, Ok(lacking.len() as u64))?;
        lacking.iter().try_for_each(|(digest, _)| wire::send(output, digest))?;
        output.flush()?;
        let mut spooled = Ok(());
        for (digest, size) in lacking {
            let mut content = input.by_ref().take(size);
            spooled = spooled.and_then(|()| spool.add(&mut content, digest, size));
            // All of it must leave the stream, also when the disk is full.
            io::copy(&mut content, &mut io::sink())?;
        }
        let written = spooled.and_then(|()| {
            pi_sbx_tree::write(&Folder::open(&self.root)?, changes, &spool, Care::Strict).map(drop)
        });
        wire::send_answer(output, written.as_ref())
    }
}

/// In a shared `/tmp`, another user could have made the folder.
fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = folder.symlink_metadata()?;
    let is_ours = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
    if is_ours { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// The contents for one write, in a file with no name.
struct Spool {
    file: File,
    /// The offset and the size of each.
    places: HashMap<Digest, (u64, u64)>,
}

impl Spool {
    fn add(&mut self, content: &mut dyn Read, digest: Digest, size: u64) -> io::Result<()> {
        let offset = self.file.stream_position()?;
        if copy_and_hash(content, size, &mut self.file)?.0 != digest {
            return Err(io::Error::other("a file arrived damaged"));
        }
        self.places.insert(digest, (offset, size));
        Ok(())
    }
}

impl Source for Spool {
    fn copy(&self, digest: &Digest, output: &mut dyn Write) -> io::Result<()> {
        let (offset, size) = self.places[digest];
        let mut buffer = vec![0; size.min(CHUNK_BYTES as u64) as usize];
        for start in (0..size).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..(size - start).min(CHUNK_BYTES as u64) as usize];
            self.file.read_exact_at(chunk, offset + start)?;
            output.write_all(chunk)?;
        }
        Ok(())
    }
}
