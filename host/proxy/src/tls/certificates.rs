//! A set of certificate authorities, and the formats in which toolchains read one.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pi_sbx_base::files::read_bounded;
use pi_sbx_base::text::decode;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const MAX_FILE_BYTES: u64 = 4 << 20;
/// The magic number and version 2.
const JKS_HEADER: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const JKS_TRUSTED_ENTRY: u32 = 2;
/// That of every JDK's own store.
const JKS_PASSWORD: &str = "changeit";
const JKS_SALT: &[u8] = b"Mighty Aphrodite";

#[derive(Clone, Default)]
pub struct Certificates(pub(super) Vec<CertificateDer<'static>>);

impl Certificates {
    /// Those in PEM files, and in folders of such files. All else in a file is left behind, a private key too.
    pub fn read(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let files = paths.into_iter().flat_map(|path| match fs::read_dir(&path) {
            Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
            Err(_) => vec![path.as_ref().to_owned()],
        });
        let mut all = Vec::new();
        for text in files.filter_map(|file| read_bounded(&file, MAX_FILE_BYTES).ok()) {
            all.extend(CertificateDer::pem_slice_iter(decode(&text).0.as_bytes()).flatten());
        }
        Self::default().and(&Self(all))
    }

    /// Both sets, with each certificate once.
    pub fn and(&self, other: &Self) -> Self {
        let mut seen = HashSet::new();
        Self(self.0.iter().chain(&other.0).filter(|each| seen.insert(&each[..])).cloned().collect())
    }

    pub fn to_pem(&self) -> Vec<u8> {
        let block = |der: &CertificateDer| {
            let lines: String = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
            format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
        };
        self.0.iter().map(block).collect::<String>().into()
    }

    /// A Java key store with these added. Returns `None` if `store` is not in the format JKS.
    pub fn add_to_java_store(&self, store: &[u8]) -> Option<Vec<u8>> {
        let (count, rest) = store.strip_prefix(&JKS_HEADER)?.split_first_chunk()?;
        Some(self.java_store(u32::from_be_bytes(*count), &rest[..rest.len().checked_sub(SHA1_OUTPUT_LEN)?]))
    }

    pub fn to_java_store(&self) -> Vec<u8> {
        self.java_store(0, &[])
    }

    /// `entries` are the `count` that the store has already.
    fn java_store(&self, count: u32, entries: &[u8]) -> Vec<u8> {
        let count = count.saturating_add(self.0.len() as u32);
        let mut store = [&JKS_HEADER[..], &count.to_be_bytes(), entries].concat();
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        for (index, der) in self.0.iter().enumerate() {
            let (alias, time, length) =
                (text(&format!("pi-sbx-{index}")), [0; 8], (der.len() as u32).to_be_bytes());
            store.extend(
                [&JKS_TRUSTED_ENTRY.to_be_bytes()[..], &alias, &time, &text("X.509"), &length, der].concat(),
            );
        }
        let password: Vec<_> = JKS_PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let sum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, JKS_SALT, &store].concat());
        [&store, sum.as_ref()].concat()
    }
}
