//! A file's content as the Hub describes it, and the checksum that its etag holds.

use std::fs;
use std::io;
use std::path::Path;

use sha1::Sha1;
use sha2::digest::DynDigest;
use sha2::{Digest, Sha256};

use super::cache::Key;

/// Files up to this size are hashed at every load. Hashing the weights too would take longer than loading them.
pub(super) const SMALL_BYTES: u64 = 16 << 20;

pub(super) struct Blob {
    pub etag: Key,
    pub size: u64,
}

impl Blob {
    /// Whether the file at `path` has this blob's size and, if it is small, its checksum.
    pub(super) fn is_in(&self, path: &Path) -> bool {
        if !path.metadata().is_ok_and(|metadata| metadata.len() == self.size) {
            return false;
        }
        if self.size > SMALL_BYTES {
            return true;
        }
        let mut checksum = Checksum::new(self);
        let read = fs::File::open(path).and_then(|mut file| io::copy(&mut file, &mut checksum));
        read.is_ok() && checksum.matches()
    }
}

/// Hashes what is written to it.
pub(super) struct Checksum {
    expected: Key,
    /// `None` for a mirror's etag that is no hash.
    hasher: Option<Box<dyn DynDigest>>,
    pub name: &'static str,
}

impl Checksum {
    /// A large file's etag is its SHA-256. A small one's is its Git object id, which also covers a header.
    pub(super) fn new(blob: &Blob) -> Self {
        let etag = blob.etag.as_str();
        let digits = etag.chars().all(|c| c.is_ascii_hexdigit()).then_some(etag.len());
        let (hasher, name): (Option<Box<dyn DynDigest>>, _) = match digits {
            Some(64) => (Some(Box::new(Sha256::new())), "SHA-256"),
            Some(40) => (Some(Box::new(Sha1::new_with_prefix(format!("blob {}\0", blob.size)))), "Git SHA-1"),
            _ => (None, ""),
        };
        Self { expected: blob.etag.clone(), hasher, name }
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        if let Some(hasher) = &mut self.hasher {
            hasher.update(bytes);
        }
    }

    pub(super) fn matches(&self) -> bool {
        let Some(hasher) = &self.hasher else { return true };
        let found: String = hasher.box_clone().finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        found.eq_ignore_ascii_case(self.expected.as_str())
    }
}

impl io::Write for Checksum {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
