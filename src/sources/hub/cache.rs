//! The layout of the Hugging Face cache. The npm package has the same in `models/disk/layout.ts`.
//!
//! ```text
//! .locks/models--owner--name/ETAG.lock
//! models--owner--name/
//!     blobs/ETAG                   a file's content, complete and checked
//!     snapshots/COMMIT/FILE        a link to its blob
//!     .no_exist/COMMIT/FILE        empty: this commit has no such file
//!     refs/REVISION                the commit that last loaded for this branch or tag
//!     trees/COMMIT.json            Python's list of a commit's files
//!     .brainfloat/                 ours alone, and ignored by Python
//!         files/COMMIT/FILE        the file's etag and size
//!         replaced/COMMIT/FILE     a small file that differed from the Hub's
//! ```

use std::fs;
use std::path::{Path, PathBuf};

use super::blob::SMALL_BYTES;
use crate::base::{Error, Result};
use crate::formats::{AtomicFile, DiskFile};

/// A commit or an etag. Servers choose these and they become file names, so they are checked on entry.
#[derive(Clone, PartialEq)]
pub(super) struct Key(String);

impl Key {
    pub(super) fn new(text: &str) -> Option<Self> {
        let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        (plain && (1..=128).contains(&text.len())).then(|| Self(text.into()))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

/// One model's part of the cache.
pub(super) struct Cache {
    pub folder: PathBuf,
    pub locks: PathBuf,
}

impl Cache {
    pub(super) fn new(root: &Path, model: &str) -> Self {
        let name = format!("models--{}", model.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    /// The commit that the cache holds for a branch, a tag or a commit's id.
    pub(super) fn commit_of(&self, revision: &str) -> Option<Key> {
        let named = fs::read_to_string(self.folder.join("refs").join(revision));
        let commit = Key::new(named.as_deref().unwrap_or(revision).trim())?;
        self.path("snapshots", &commit, "").is_dir().then_some(commit)
    }

    /// As in Python, a commit's own id gets no ref.
    pub(super) fn set_commit(&self, revision: &str, commit: &Key) -> Result<()> {
        if self.commit_of(revision).as_ref() == Some(commit) {
            return Ok(());
        }
        // Python takes every file under `refs` for a ref, so the draft lies elsewhere.
        let path = with_parent(self.folder.join("refs").join(revision))?;
        self.replace(&path, |draft| fs::write(draft, &commit.0))
    }

    pub(super) fn open(&self, commit: &Key, file: &str) -> Result<Option<DiskFile>> {
        DiskFile::open(&self.path("snapshots", commit, file))
    }

    pub(super) fn has_weights(&self, commit: &Key) -> bool {
        let Ok(entries) = fs::read_dir(self.path("snapshots", commit, "")) else { return false };
        entries.flatten().any(|entry| entry.path().extension().is_some_and(|end| end == "safetensors"))
    }

    /// Makes the folders that a download writes in, and tries each.
    pub(super) fn check_writable(&self) -> Result<()> {
        for folder in [self.locks.clone(), self.folder.join("blobs"), self.folder.join("snapshots")] {
            fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
            tempfile::tempfile_in(&folder).map_err(Error::io(&folder))?;
        }
        Ok(())
    }

    /// Waits until no other process, ours or Python's, is writing `key`. Dropping the file unlocks it.
    pub(super) fn lock(&self, key: &Key) -> Result<fs::File> {
        let path = self.locks.join(format!("{}.lock", key.0));
        let file = fs::File::create(&path).map_err(Error::io(&path))?;
        file.lock().map_err(Error::io(&path))?;
        Ok(file)
    }

    pub(super) fn blob(&self, etag: &Key) -> PathBuf {
        self.folder.join("blobs").join(&etag.0)
    }

    /// Copies a small file that is about to be replaced, since it may be one that the user has edited.
    pub(super) fn set_aside(&self, commit: &Key, file: &str, size: u64) -> Result<Option<PathBuf>> {
        if size > SMALL_BYTES {
            return Ok(None);
        }
        let copy = with_parent(self.path(".brainfloat/replaced", commit, file))?;
        fs::copy(self.path("snapshots", commit, file), &copy).map_err(Error::io(&copy))?;
        Ok(Some(copy))
    }

    /// Makes a blob visible as `file` of `commit`, in place of whatever was there.
    pub(super) fn link(&self, commit: &Key, file: &str, etag: &Key) -> Result<()> {
        let path = with_parent(self.path("snapshots", commit, file))?;
        // Relative, so that the cache can be moved.
        #[cfg(unix)]
        let link = |draft: &Path| {
            let up = "../".repeat(1 + file.split('/').count());
            std::os::unix::fs::symlink(format!("{up}blobs/{}", etag.0), draft)
        };
        // Windows keeps symbolic links for administrators.
        #[cfg(not(unix))]
        let link = |draft: &Path| fs::hard_link(self.blob(etag), draft);
        self.replace(&path, link)
    }

    pub(super) fn path(&self, kind: &str, commit: &Key, file: &str) -> PathBuf {
        self.folder.join(kind).join(&commit.0).join(file)
    }

    /// Has `make` create a draft, and renames that, so that no reader sees half of it.
    fn replace(&self, path: &Path, make: impl FnMut(&Path) -> std::io::Result<()>) -> Result<()> {
        let draft = tempfile::Builder::new().make_in(&self.folder, make).map_err(Error::io(path))?;
        draft.persist(path).map_err(|failure| Error::io(path)(failure.error))
    }
}

/// Replaces a small file whole or not at all, and makes its folder.
pub(super) fn write(path: &Path, text: &str) -> Result<()> {
    AtomicFile::with_text(&with_parent(path.into())?, text)?.finish()
}

fn with_parent(path: PathBuf) -> Result<PathBuf> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent).map_err(Error::io(parent))?;
    }
    Ok(path)
}
