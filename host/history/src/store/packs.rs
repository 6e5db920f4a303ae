//! Contents by their digest, in pack files. One file for each scan is far cheaper than one for each content.
//!
//! A pack has its contents, then a row for each (digest, offset, size), then the number of rows and [`MAGIC`].
//! It never changes once it has its name.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use pi_sbx_tree::{BUFFER_BYTES, Digest, Sink, Source, copy_and_hash, read_chunks};

use super::{make_folder, random_name};

const MAGIC: &[u8; 8] = b"pi-sbx1\n";
const ROW_BYTES: u64 = 48;
const TRAILER_BYTES: u64 = 16;
/// A sweep merges the packs that are smaller.
const SMALL_BYTES: u64 = 8 << 20;
/// A scan fails before it leaves the user less free space than this.
const RESERVE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy)]
struct Location {
    pack: usize,
    offset: u64,
    size: u64,
}

struct Draft {
    pack: usize,
    file: Arc<File>,
    end: u64,
    /// How far it may grow.
    room: u64,
    digests: Vec<Digest>,
}

#[derive(Default)]
struct Index {
    packs: Vec<PathBuf>,
    locations: HashMap<Digest, Location>,
    draft: Option<Draft>,
}

pub struct Packs {
    folder: PathBuf,
    index: Mutex<Index>,
    /// Once it is set, adding fails. That ends a scan which nobody waits for.
    pub stop: Arc<AtomicBool>,
}

impl Packs {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, index: Mutex::default(), stop: Arc::default() }
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().expect("no holder panics")
    }

    /// Each file with its size, drafts too.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let listed = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        listed.filter_map(|each| Some((each.path(), each.metadata().ok()?.len()))).collect()
    }

    /// Takes in what other processes have added. Returns whether any pack has gone.
    pub fn refresh(&self) -> io::Result<bool> {
        let listed = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|each| each.path());
        let mut present: HashSet<_> = listed.filter(|path| is_pack(path)).collect();
        let mut index = self.index();
        let has_shrunk = index.packs.iter().any(|pack| !present.contains(pack));
        if has_shrunk {
            *index = Index::default();
        }
        index.packs.iter().for_each(|pack| _ = present.remove(pack));
        for path in present {
            let pack = index.packs.len();
            let rows = read_rows(&path)?.into_iter();
            index
                .locations
                .extend(rows.map(|(digest, offset, size)| (digest, Location { pack, offset, size })));
            index.packs.push(path);
        }
        Ok(has_shrunk)
    }

    pub fn size(&self, digest: &Digest) -> Option<u64> {
        self.index().locations.get(digest).map(|location| location.size)
    }

    pub fn put(&self, bytes: &[u8]) -> io::Result<Digest> {
        let digest = Digest::of(bytes);
        if !self.has(&digest) {
            let (mut section, location) = self.reserve(bytes.len() as u64)?;
            section.write_all(bytes)?;
            self.register(digest, location);
        }
        Ok(digest)
    }

    pub fn get(&self, digest: &Digest) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy(digest, &mut bytes).map(|()| bytes)
    }

    fn reserve(&self, size: u64) -> io::Result<(Section, Location)> {
        if self.stop.load(Ordering::Relaxed) {
            return Err(io::Error::other("pi-sbx is ending"));
        }
        let index = &mut *self.index();
        let draft = match &mut index.draft {
            Some(draft) => draft,
            none => {
                make_folder(&self.folder)?;
                let path = self.folder.join(random_name() + ".part");
                let file = File::options().read(true).write(true).create_new(true).open(&path)?;
                index.packs.push(path);
                let disk = rustix::fs::fstatvfs(&file)?;
                let room = disk
                    .f_bavail
                    .saturating_mul(disk.f_frsize)
                    .saturating_sub(RESERVE_BYTES)
                    .max(SMALL_BYTES);
                none.insert(Draft {
                    pack: index.packs.len() - 1,
                    file: file.into(),
                    end: 0,
                    room,
                    digests: vec![],
                })
            }
        };
        let offset = draft.end;
        draft.end = Some(offset + size).filter(|end| *end <= draft.room).ok_or(rustix::io::Errno::NOSPC)?;
        Ok((Section { file: draft.file.clone(), offset }, Location { pack: draft.pack, offset, size }))
    }

    /// Frees the room of a content that was known, unless more has been added since. Then a sweep does.
    fn give_back(&self, Location { offset, size, .. }: Location) -> io::Result<()> {
        match &mut self.index().draft {
            Some(draft) if draft.end == offset + size => {
                draft.file.set_len(offset).map(|()| draft.end = offset)
            }
            _ => Ok(()),
        }
    }

    fn register(&self, digest: Digest, location: Location) {
        let index = &mut *self.index();
        index.locations.insert(digest, location);
        index.draft.iter_mut().for_each(|draft| draft.digests.push(digest));
    }

    /// Makes what has been added visible to other processes.
    pub fn seal(&self) -> io::Result<()> {
        let index = &mut *self.index();
        let Some(draft) = &index.draft else { return Ok(()) };
        let mut table = Vec::new();
        for digest in &draft.digests {
            let Location { offset, size, .. } = index.locations[digest];
            table.extend(digest.0.iter().chain(&offset.to_le_bytes()).chain(&size.to_le_bytes()));
        }
        table.extend((draft.digests.len() as u64).to_le_bytes().iter().chain(MAGIC));
        draft.file.write_all_at(&table, draft.end)?;
        let (path, sealed) = (&index.packs[draft.pack], index.packs[draft.pack].with_extension("pack"));
        fs::rename(path, &sealed)?;
        index.packs[draft.pack] = sealed;
        index.draft = None;
        Ok(())
    }

    /// Drops what has been added since the last seal. The next refresh reads all packs anew.
    pub fn abandon(&self) {
        let index = &mut *self.index();
        if let Some(draft) = index.draft.take() {
            fs::remove_file(&index.packs[draft.pack]).ok();
        }
    }

    /// Waits until all is on the disk.
    pub fn sync(&self) -> io::Result<()> {
        self.seal()?;
        self.index().packs.iter().try_for_each(|pack| File::open(pack)?.sync_data())
    }

    /// Frees all but the live contents. A large pack with little to free stays, unless `is_thorough`.
    /// No other process may be using the store.
    pub fn sweep(&self, live: &HashSet<Digest>, is_thorough: bool) -> io::Result<()> {
        self.seal()?;
        let mut members: HashMap<PathBuf, Vec<(Digest, Location)>> = HashMap::new();
        let index = self.index();
        for (digest, location) in index.locations.iter().filter(|(digest, _)| live.contains(digest)) {
            members.entry(index.packs[location.pack].clone()).or_default().push((*digest, *location));
        }
        drop(index);
        let mut rewritten = Vec::new();
        // What is wholly dead goes first, since the rest needs room.
        for (path, bytes) in self.files() {
            let Some(kept) = members.remove(&path) else {
                fs::remove_file(path)?;
                continue;
            };
            let needed =
                kept.iter().map(|(_, location)| location.size + ROW_BYTES).sum::<u64>() + TRAILER_BYTES;
            if bytes < SMALL_BYTES || needed < if is_thorough { bytes } else { bytes / 4 * 3 } {
                rewritten.push((path, kept));
            }
        }
        for (digest, old) in rewritten.iter().flat_map(|(_, kept)| kept) {
            let (mut section, location) = self.reserve(old.size)?;
            match self.copy(digest, &mut section) {
                Err(error) if error.kind() == ErrorKind::InvalidData => {}
                copied => copied.map(|()| self.register(*digest, location))?,
            }
        }
        let file = self.index().draft.as_ref().map(|draft| draft.file.clone());
        self.seal()?;
        file.map_or(Ok(()), |file| file.sync_data())?;
        rewritten.iter().try_for_each(|(path, _)| fs::remove_file(path))
    }
}

impl Sink for Packs {
    fn has(&self, digest: &Digest) -> bool {
        self.size(digest).is_some()
    }

    fn add(&self, content: &mut dyn Read, size: u64) -> io::Result<(Digest, u64)> {
        // What comes in one chunk is written only if it is new.
        if size < BUFFER_BYTES as u64 {
            let mut digest = Digest::default();
            let size = read_chunks(content, size, |bytes| self.put(bytes).map(|own| digest = own))?;
            return Ok((digest, size));
        }
        let (mut section, location) = self.reserve(size)?;
        let (digest, size) = copy_and_hash(content, size, &mut section)?;

        if !self.has(&digest) {
            self.register(digest, Location { size, ..location });
        } else {
            self.give_back(location)?;
        }
        Ok((digest, size))
    }
}

impl Source for Packs {
    fn copy(&self, digest: &Digest, output: &mut dyn Write) -> io::Result<()> {
        let damaged =
            || io::Error::new(ErrorKind::InvalidData, "its content in pi-sbx's store is missing or damaged");
        let index = self.index();
        let Location { pack, offset, size } = *index.locations.get(digest).ok_or_else(damaged)?;
        let draft = index.draft.as_ref().filter(|draft| draft.pack == pack).map(|draft| draft.file.clone());
        let path = index.packs[pack].clone();
        drop(index);
        // What is in the draft was hashed a moment ago.
        if let Some(file) = draft {
            return read_chunks(&mut Section { file, offset }, size, |chunk| output.write_all(chunk))
                .map(drop);
        }
        let copied = copy_and_hash(&mut Section { file: File::open(path)?.into(), offset }, size, output)?;
        if copied.0 == *digest { Ok(()) } else { Err(damaged()) }
    }
}

pub fn is_pack(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "pack")
}

/// A pack that a power cut has left short has no rows, so a scan stores its contents again.
fn read_rows(path: &Path) -> io::Result<Vec<(Digest, u64, u64)>> {
    let file = File::open(path)?;
    let number = |bytes: &[u8]| u64::from_le_bytes(bytes.try_into().expect("it has eight bytes"));
    let Some(end) = file.metadata()?.len().checked_sub(TRAILER_BYTES) else { return Ok(Vec::new()) };
    let mut trailer = [0; TRAILER_BYTES as usize];
    file.read_exact_at(&mut trailer, end)?;
    let start = end.checked_sub(number(&trailer[..8]).saturating_mul(ROW_BYTES));
    let Some(start) = start.filter(|_| trailer.ends_with(MAGIC)) else { return Ok(Vec::new()) };
    let mut table = vec![0; (end - start) as usize];
    file.read_exact_at(&mut table, start)?;
    let row = |row: &[u8]| {
        (Digest(row[..32].try_into().expect("it has 32 bytes")), number(&row[32..40]), number(&row[40..]))
    };
    Ok(table.chunks(ROW_BYTES as usize).map(row).collect())
}

/// A place in a pack. Several threads use one file at once.
struct Section {
    file: Arc<File>,
    offset: u64,
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|bytes| self.offset += *bytes as u64)
    }
}

impl Write for Section {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(bytes, self.offset).inspect(|bytes| self.offset += *bytes as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
