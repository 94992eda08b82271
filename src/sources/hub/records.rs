//! What the cache knows of a commit's files, apart from their content.

use std::collections::HashMap;
use std::fs;

use serde::Deserialize;

use super::blob::Blob;
use super::cache::{Cache, Key, write};

const RECORDS: &str = ".brainfloat/files";
const UNLISTED: &str = "unlisted";

/// Every program that runs a model in our way asks for these, so a cache with no word of them is not whole.
const ALWAYS_ASKED_FOR: [&str; 3] = ["generation_config.json", "modules.json", "tokenizer_config.json"];

pub(super) enum Record {
    Present(Blob),
    Absent,
    /// A mirror did not have it, but named no commit. That holds only for as long as nobody can be asked.
    Unlisted,
}

/// The list of a commit's files that Python's `snapshot_download` keeps.
#[derive(Deserialize)]
struct Tree {
    files: HashMap<String, TreeEntry>,
}

#[derive(Deserialize)]
struct TreeEntry {
    size: u64,
    blob_id: String,
    lfs_sha256: Option<String>,
}

impl Cache {
    pub(super) fn recorded(&self, commit: &Key, file: &str) -> Option<Record> {
        if self.path(".no_exist", commit, file).exists() {
            return Some(Record::Absent);
        }
        self.own_record(commit, file).or_else(|| self.tree_record(commit, file))
    }

    /// Notes the Hub's answer. A cache that cannot be written still serves a load, so that is no error.
    pub(super) fn record(&self, commit: &Key, file: &str, blob: Option<&Blob>) {
        match blob {
            Some(blob) => self.write_record(commit, file, &format!("{} {}", blob.etag.as_str(), blob.size)),
            None => _ = write(&self.path(".no_exist", commit, file), ""),
        }
    }

    pub(super) fn record_unlisted(&self, commit: &Key, file: &str) {
        self.write_record(commit, file, UNLISTED);
    }

    /// Whether a file with no record is taken as absent. Programs differ in which files they ask for, and
    /// those that download a whole repository or use a mirror mark none.
    pub(super) fn implies_absence(&self, commit: &Key, file: &str) -> bool {
        let is_whole_repository = self.path("snapshots", commit, ".gitattributes").exists();
        // brainfloat 0.1.0 alone made this lock. It fetched the weights last, and marked nothing for a mirror.
        let is_from_a_mirror =
            self.locks.join("main.lock").exists() && !self.path(".no_exist", commit, "").exists();
        !ALWAYS_ASKED_FOR.contains(&file) || is_whole_repository || is_from_a_mirror
    }

    fn write_record(&self, commit: &Key, file: &str, text: &str) {
        let path = self.path(RECORDS, commit, file);
        if !fs::read_to_string(&path).is_ok_and(|old| old == text) {
            _ = write(&path, text);
        }
    }

    fn own_record(&self, commit: &Key, file: &str) -> Option<Record> {
        let text = fs::read_to_string(self.path(RECORDS, commit, file)).ok()?;
        if text == UNLISTED {
            return Some(Record::Unlisted);
        }
        let (etag, size) = text.split_once(' ')?;
        Some(Record::Present(Blob { etag: Key::new(etag)?, size: size.parse().ok()? }))
    }

    fn tree_record(&self, commit: &Key, file: &str) -> Option<Record> {
        let json = fs::read(self.folder.join("trees").join(format!("{}.json", commit.as_str()))).ok()?;
        let tree: Tree = serde_json::from_slice(&json).ok()?;
        let Some(entry) = tree.files.get(file) else { return Some(Record::Absent) };
        let etag = Key::new(entry.lfs_sha256.as_ref().unwrap_or(&entry.blob_id))?;
        Some(Record::Present(Blob { etag, size: entry.size }))
    }
}
