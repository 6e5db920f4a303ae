//! A copy in the sandbox, kept by `pi-sbx-worker copy`. All that it sends is bounded, checked and hashed here.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pi_sbx_tree::wire::{self, Open, Opened, Request, violation};
use pi_sbx_tree::{Care, Change, Entry, Manifest, ScanOptions, Sink, Source, TreePath};

use crate::git_names::is_in_git;
use crate::place::Place;
use crate::store::Store;

const BUFFER_BYTES: usize = 64 << 10;
/// A scan is made again if files changed between their hashing and their transfer.
const MAX_ROUNDS: usize = 3;

type Streams = (BufReader<Box<dyn Read + Send>>, BufWriter<Box<dyn Write + Send>>);
/// Starts the program, and returns its output and its input.
type Start = Box<dyn FnMut() -> io::Result<(Box<dyn Read + Send>, Box<dyn Write + Send>)> + Send>;

pub struct Remote {
    start: Start,
    open: Open,
    /// `None` after an error, since the two ends may be out of step.
    streams: Option<Streams>,
    /// The manifest that both ends have.
    shared: Arc<Manifest>,
    token: String,
    /// The copy's folder in the sandbox.
    pub folder: PathBuf,
}

impl Remote {
    pub(crate) fn open(start: Start, open: Open) -> io::Result<Self> {
        let mut remote = Self {
            start,
            open,
            streams: None,
            shared: Arc::default(),
            token: String::new(),
            folder: PathBuf::new(),
        };
        remote.streams = Some(remote.connect()?);
        Ok(remote)
    }

    fn connect(&mut self) -> io::Result<Streams> {
        let (input, output) = (self.start)()?;
        let mut streams =
            (BufReader::with_capacity(BUFFER_BYTES, input), BufWriter::with_capacity(BUFFER_BYTES, output));
        ask(&mut streams, &Request::Open(self.open.clone()))?;
        let Opened { home, token } = wire::receive_answer(&mut streams.0)?;
        let home =
            self.open.homes.get(home as usize).ok_or(violation("a folder that was not offered"))?.clone();
        let path = |bytes| Path::new(std::ffi::OsStr::from_bytes(bytes));
        self.folder = path(&home).join(&self.open.id).join(path(&self.open.name));
        (self.open.homes, self.token, self.shared) = (vec![home], token, Arc::default());
        // Another Pi may make a copy of such an id again.
        self.open.dropped.clear();
        Ok(streams)
    }

    /// A command may have killed the program since the last exchange, so a failure to talk is tried once more.
    /// That is safe, since a write checks each file first.
    fn exchange<T>(
        &mut self,
        mut talk: impl FnMut(&mut Streams, &mut Arc<Manifest>) -> io::Result<T>,
    ) -> io::Result<T> {
        let is_new = self.streams.is_none();
        let mut streams = self.streams.take().map_or_else(|| self.connect(), Ok)?;
        match talk(&mut streams, &mut self.shared) {
            Err(error) if !is_new && error.kind() == ErrorKind::BrokenPipe => self.exchange(talk),
            answer => answer.inspect(|_| self.streams = Some(streams)),
        }
    }

    fn tell(&mut self, request: Request) -> io::Result<()> {
        self.exchange(|streams, _| ask(streams, &request).and_then(|()| wire::receive_answer(&mut streams.0)))
    }
}

fn ask((_, output): &mut Streams, request: &Request) -> io::Result<()> {
    wire::send(output, request).and_then(|()| output.flush())
}

impl Place for Remote {
    fn scan(
        &mut self,
        store: &Store,
        basis: &Arc<Manifest>,
        options: &ScanOptions,
    ) -> io::Result<Arc<Manifest>> {
        let mut token = String::new();
        let scanned = self.exchange(|streams, shared| {
            let mut round = 0;
            loop {
                wire::send(&mut streams.1, Request::Scan(options.clone()))?;
                wire::send_delta(&mut streams.1, shared, basis)?;
                streams.1.flush()?;
                token = wire::receive_answer(&mut streams.0)?;
                *shared = wire::receive_delta(&mut streams.0, basis)?.map_or(basis.clone(), Arc::new);
                let changed = fetch(streams, store, shared, options)?;
                round += 1;
                if changed.is_empty() {
                    return Ok(shared.clone());
                } else if round == MAX_ROUNDS {
                    // A job keeps writing them. They count as they were before.
                    let mut manifest = Manifest::clone(shared);
                    for (path, _) in shared.iter().filter(|(_, entry)| {
                        entry.content().is_some_and(|(digest, _)| !store.packs.has(&digest))
                    }) {
                        manifest.set(path, basis.get(path).filter(|entry| !entry.is_folder()).cloned());
                    }
                    return Ok(Arc::new(manifest));
                }
            }
        });
        scanned.inspect(|_| self.token = token)
    }

    fn write(&mut self, store: &Store, changes: &[Change], _: Care) -> io::Result<()> {
        let mut offered: HashSet<_> =
            changes.iter().filter_map(|change| Some(change.new.as_ref()?.content()?.0)).collect();
        self.exchange(|streams, _| {
            ask(streams, &Request::Put(changes.to_vec()))?;
            for digest in wire::receive_digests(&mut streams.0, offered.len())? {
                // The store has files that the sandbox must not get.
                offered.take(&digest).ok_or(violation("a request for a file that was not offered"))?;
                store.packs.copy(&digest, &mut streams.1)?;
            }
            streams.1.flush()?;
            wire::receive_answer(&mut streams.0)
        })
    }

    fn token(&self) -> String {
        self.token.clone()
    }

    fn mark(&mut self, token: &str) -> io::Result<()> {
        self.tell(Request::Mark(token.into())).map(|()| self.token = token.into())
    }

    fn discard(&mut self) -> io::Result<()> {
        self.tell(Request::Discard)
    }
}

/// Gets the contents that the store lacks. Returns the paths whose content was not the one that was named.
fn fetch(
    streams: &mut Streams,
    store: &Store,
    manifest: &Manifest,
    options: &ScanOptions,
) -> io::Result<Vec<TreePath>> {
    let (mut lacking, mut totals) = (HashMap::new(), [0_u64; 2]);
    for (path, entry) in manifest.iter() {
        let Entry::File { digest, size, .. } = entry else { continue };
        let is_of_git = is_in_git(path);
        let total = &mut totals[usize::from(is_of_git)];
        *total = total.saturating_add(*size);
        if *total > options.max_bytes || (*size > options.max_file_bytes && !is_of_git) {
            return Err(violation("files that are over the limit"));
        }
        match store.packs.size(digest) {
            Some(known) if known != *size => return Err(violation("a size that does not fit its file")),
            Some(_) => {}
            None if lacking.entry(*digest).or_insert((path, *size)).1 != *size => {
                return Err(violation("a size that does not fit its file"));
            }
            None => {}
        }
    }
    let mut lacking: Vec<_> =
        lacking.into_iter().map(|(digest, (path, size))| (path.clone(), digest, size)).collect();
    lacking.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    if !lacking.is_empty() {
        ask(streams, &Request::Get(lacking.iter().map(|(path, _, size)| (path.clone(), *size)).collect()))?;
    }
    let mut changed = Vec::new();
    for (path, digest, size) in lacking {
        if store.packs.add(&mut streams.0, size)? != (digest, size) {
            changed.push(path);
        }
    }
    Ok(changed)
}
