//! Manifests as contents of the store. Each is cut into chunks at paths that their hash picks, so two that
//! differ in one file share all chunks but one.

use std::collections::HashSet;
use std::io;

use bincode::config::standard;
use bincode::{Decode, Encode};
use pi_sbx_tree::{Digest, Entry, Manifest, TreePath};
use serde::{Deserialize, Serialize};

use super::packs::Packs;

/// How many entries a chunk has on average.
const CHUNK_ENTRIES: u32 = 256;

/// A stored manifest: the digest of its list of chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Snapshot(Digest);

impl TryFrom<String> for Snapshot {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl From<Snapshot> for String {
    fn from(snapshot: Snapshot) -> Self {
        snapshot.0.to_string()
    }
}

pub fn encode(value: impl Encode) -> Vec<u8> {
    bincode::encode_to_vec(value, standard()).expect("it is plain data")
}

pub fn decode<T: Decode<()>>(bytes: &[u8]) -> io::Result<T> {
    let decoded = bincode::decode_from_slice(bytes, standard().with_limit::<{ 1 << 30 }>());
    decoded.map(|(value, _)| value).map_err(io::Error::other)
}

fn ends_chunk(path: &TreePath) -> bool {
    let hash =
        path.as_bytes().iter().fold(0_u32, |hash, byte| hash.wrapping_mul(31).wrapping_add((*byte).into()));
    hash % (CHUNK_ENTRIES + 1) == 0
}

impl Snapshot {
    pub fn save(packs: &Packs, manifest: &Manifest) -> io::Result<Self> {
        let entries: Vec<_> = manifest.iter().collect();
        let chunks =
            entries.split_inclusive(|(path, _)| ends_chunk(path)).map(|chunk| packs.put(&encode(chunk)));
        packs.put(&encode(chunks.collect::<io::Result<Vec<_>>>()?)).map(Self)
    }

    pub fn load(self, packs: &Packs) -> io::Result<Manifest> {
        let mut entries = Vec::new();
        for chunk in decode::<Vec<Digest>>(&packs.get(&self.0)?)? {
            entries.extend(decode::<Vec<(TreePath, Entry)>>(&packs.get(&chunk)?)?);
        }
        Ok(Manifest(entries.into_iter().collect()))
    }

    /// Adds to `new` all that it needs and that `live` lacks.
    pub fn mark(self, packs: &Packs, live: &HashSet<Digest>, new: &mut HashSet<Digest>) -> io::Result<()> {
        let mut is_first = |digest: Digest| !live.contains(&digest) && new.insert(digest);
        // A file's content can equal a chunk, so the chunks that have been read are marked under another name.
        let as_read = |digest: Digest| Digest(digest.0.map(|byte| !byte));
        is_first(self.0);
        for chunk in decode::<Vec<Digest>>(&packs.get(&self.0)?)? {
            is_first(chunk);
            if is_first(as_read(chunk)) {
                let entries = decode::<Vec<(TreePath, Entry)>>(&packs.get(&chunk)?)?;
                entries
                    .iter()
                    .filter_map(|(_, entry)| entry.content())
                    .for_each(|(digest, _)| _ = is_first(digest));
            }
        }
        Ok(())
    }
}
