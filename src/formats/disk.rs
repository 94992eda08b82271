//! Files on the local disk.

use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use tempfile::NamedTempFile;

use super::{File, Sink};
use crate::{BoxFuture, Error, Result};

const NOT_A_FILE: &str = "expected a file, got a folder, a pipe or a device";

/// An open file. It is read, not mapped, so that weights already uploaded do not stay in the process's
/// memory, and a file that shrinks is an error and not a signal.
pub(crate) struct DiskFile {
    name: String,
    size: u64,
    file: Mutex<std::fs::File>,
}

impl DiskFile {
    /// Opens `path`. `None` means that there is no such file.
    pub(crate) fn open(path: &Path) -> Result<Option<Self>> {
        let metadata = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.map_err(Error::io(path))?,
        };
        if !metadata.is_file() {
            return Err(Error::format(path.display(), NOT_A_FILE));
        }
        let file = std::fs::File::open(path).map_err(Error::io(path))?;
        Ok(Some(Self { name: path.display().to_string(), size: metadata.len(), file: Mutex::new(file) }))
    }
}

impl File for DiskFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn read_at<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
            let read = file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(into));
            read.map_err(Error::io(self.name.as_ref()))
        })
    }
}

/// A file that appears whole or not at all. It is written beside its path, and removed if dropped unfinished.
pub(crate) struct AtomicFile {
    name: String,
    path: PathBuf,
    temporary: NamedTempFile,
}

impl AtomicFile {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return Err(Error::format(path.display(), NOT_A_FILE));
        }
        // Opened here because `tempfile` would let only the owner read it.
        let temporary = tempfile::Builder::new()
            .prefix(".brainfloat-")
            .make_in(path.parent().unwrap_or(path), |path| std::fs::File::create_new(path))
            .map_err(Error::io(path))?;
        if let Some(metadata) = existing {
            temporary.as_file().set_permissions(metadata.permissions()).map_err(Error::io(path))?;
        }
        let absolute = std::path::absolute(path).map_err(Error::io(path))?;
        Ok(Self { name: path.display().to_string(), path: absolute, temporary })
    }

    /// Waits for the disk, then replaces whatever was at the path.
    pub(crate) fn finish(self) -> Result<()> {
        let Self { name, path, temporary } = self;
        let synced = sync(temporary.as_file());
        synced.and_then(|()| Ok(temporary.persist(path)?)).map(drop).map_err(Error::io(name.as_ref()))
    }
}

impl Sink for AtomicFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let file = self.temporary.as_file_mut();
        let written = file.seek(SeekFrom::Start(offset)).and_then(|_| file.write_all(bytes));
        written.map_err(Error::io(self.name.as_ref()))
    }
}

/// Waits for the disk, on a file system that can. On macOS an SMB share cannot, and says ENOTSUP.
pub(crate) fn sync(file: &std::fs::File) -> std::io::Result<()> {
    const APPLE_ENOTSUP: i32 = 45;
    match file.sync_all() {
        Err(error) if cfg!(target_vendor = "apple") && error.raw_os_error() == Some(APPLE_ENOTSUP) => Ok(()),
        other => other,
    }
}

/// Replaces a file whole or not at all.
#[cfg(feature = "models")]
pub(crate) fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = AtomicFile::create(path)?;
    file.write_at(0, bytes)?;
    file.finish()
}

/// Removes a file, if it is there.
#[cfg(feature = "models")]
pub(crate) fn remove_file(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io(path)(error)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use pollster::block_on;

    use super::*;

    #[test]
    fn reads_slices_and_tells_files_from_other_things() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("digits");
        assert!(DiskFile::open(&path).unwrap().is_none());
        assert!(DiskFile::open(folder.path()).is_err());

        std::fs::write(&path, "0123456789").unwrap();
        let file = DiskFile::open(&path).unwrap().unwrap();
        let mut slice = [0; 3];
        block_on(file.read_at(7, &mut slice)).unwrap();
        assert_eq!((file.size(), &slice), (10, b"789"));
        assert!(block_on(file.read_at(8, &mut slice)).unwrap_err().to_string().contains("digits"));
    }
}
