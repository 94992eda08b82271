//! The layout of the Hugging Face cache.
//!
//! ```text
//! .locks/models--owner--name/ETAG.lock
//! models--owner--name/
//!     blobs/ETAG                   a file's content, complete and checked
//!     snapshots/COMMIT/FILE        a link to its blob
//!     .no_exist/COMMIT/FILE        empty: this commit has no such file
//!     refs/main                    the commit last seen on the main branch
//! ```

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::formats::DiskFile;
use crate::{Error, Result};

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
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub(super) fn new(root: &Path, model: &str) -> Self {
        let name = format!("models--{}", model.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub(super) fn main(&self) -> Option<Key> {
        Key::new(fs::read_to_string(self.folder.join("refs/main")).ok()?.trim())
    }

    pub(super) fn set_main(&self, commit: &Key) -> Result<()> {
        let _lock = self.lock(&Key("main".into()))?;
        let path = with_parent(self.folder.join("refs/main"))?;
        // Written aside and renamed, so that no reader sees half a commit.
        let draft = self.folder.join("main.incomplete");
        fs::write(&draft, &commit.0).and_then(|()| fs::rename(&draft, &path)).map_err(Error::io(&path))
    }

    pub(super) fn open(&self, commit: &Key, file: &str) -> Result<Option<DiskFile>> {
        DiskFile::open(&self.path("snapshots", commit, file))
    }

    pub(super) fn is_absent(&self, commit: &Key, file: &str) -> bool {
        self.path(".no_exist", commit, file).exists()
    }

    /// The mark only saves a request, so a cache that cannot be written is no error.
    pub(super) fn mark_absent(&self, commit: &Key, file: &str) {
        if let Ok(path) = with_parent(self.path(".no_exist", commit, file)) {
            let _ = fs::write(path, []);
        }
    }

    /// Waits until no other process, ours or Python's, is writing `key`. Dropping the file unlocks it.
    pub(super) fn lock(&self, key: &Key) -> Result<fs::File> {
        let path = with_parent(self.locks.join(format!("{}.lock", key.0)))?;
        fs::File::create(&path).and_then(|file| file.lock().map(|()| file)).map_err(Error::io(&path))
    }

    /// Where the blob belongs, in a folder that exists.
    pub(super) fn blob(&self, etag: &Key) -> Result<PathBuf> {
        with_parent(self.folder.join("blobs").join(&etag.0))
    }

    /// Makes a blob visible as `file` of `commit`.
    pub(super) fn link(&self, commit: &Key, file: &str, etag: &Key) -> Result<()> {
        let path = with_parent(self.path("snapshots", commit, file))?;
        // Relative, so that the cache can be moved.
        #[cfg(unix)]
        let linked = {
            let up = "../".repeat(1 + file.split('/').count());
            std::os::unix::fs::symlink(format!("{up}blobs/{}", etag.0), &path)
        };
        // Windows keeps symbolic links for administrators.
        #[cfg(not(unix))]
        let linked = fs::hard_link(self.blob(etag)?, &path);
        match linked {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            other => other.map_err(Error::io(&path)),
        }
    }

    fn path(&self, kind: &str, commit: &Key, file: &str) -> PathBuf {
        self.folder.join(kind).join(&commit.0).join(file)
    }
}

fn with_parent(path: PathBuf) -> Result<PathBuf> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent).map_err(Error::io(parent))?;
    }
    Ok(path)
}
