//! Files on the local disk.

use std::io::{ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use tempfile::NamedTempFile;

use super::{File, Sink};
use crate::base::{BoxFuture, Error, Result, lock};

const NOT_A_FILE: &str = "expected a file, got a folder, a pipe or a device";
const SHRUNK: &str = "the file ends before its stated size; has it changed?";

/// An open file. It is read, not mapped, so that weights already uploaded do not stay in the process's
/// memory, and a file that shrinks is an error and not a signal. Several threads may read it at once.
pub(crate) struct DiskFile {
    name: String,
    size: u64,
    file: std::fs::File,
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
        Ok(Some(Self { name: path.display().to_string(), size: metadata.len(), file }))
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
            read_exact_at(&self.file, into, offset).map_err(|error| match error.kind() {
                ErrorKind::UnexpectedEof => Error::format(&self.name, SHRUNK),
                _ => Error::io(self.name.as_ref())(error),
            })
        })
    }
}

#[cfg(unix)]
fn read_exact_at(file: &std::fs::File, into: &mut [u8], offset: u64) -> std::io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, into, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &std::fs::File, into: &mut [u8], offset: u64) -> std::io::Result<()> {
    let mut done = 0;
    while done < into.len() {
        match std::os::windows::fs::FileExt::seek_read(file, &mut into[done..], offset + done as u64)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            count => done += count,
        }
    }
    Ok(())
}

/// The files that are being written beside their paths.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    lock(&UNFINISHED)
}

/// Removes the hidden files in which this process is writing its outputs, and then calls `exit`. A program that
/// leaves on a signal runs no destructors, and so would leave them behind. Until `exit` returns, no other thread
/// starts or finishes a file.
#[cfg(feature = "models")]
pub fn remove_unfinished_files(exit: impl FnOnce()) {
    let paths = unfinished();
    for path in paths.iter() {
        _ = std::fs::remove_file(path);
    }
    exit();
}

/// A place in [`UNFINISHED`].
struct Listed(PathBuf);

impl Drop for Listed {
    fn drop(&mut self) {
        unfinished().retain(|path| *path != self.0);
    }
}

/// A file that appears whole or not at all. It is written beside its path, and removed if dropped unfinished.
pub(crate) struct AtomicFile {
    name: String,
    path: PathBuf,
    temporary: NamedTempFile,
    listed: Listed,
}

impl AtomicFile {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return Err(Error::format(path.display(), NOT_A_FILE));
        }
        let mut paths = unfinished();
        // Opened here because `tempfile` would let only the owner read it.
        let temporary = tempfile::Builder::new()
            .prefix(".brainfloat-")
            .make_in(path.parent().unwrap_or(path), |path| std::fs::File::create_new(path))
            .map_err(Error::io(path))?;
        paths.push(temporary.path().into());
        drop(paths);
        let listed = Listed(temporary.path().into());
        if let Some(metadata) = existing {
            temporary.as_file().set_permissions(metadata.permissions()).map_err(Error::io(path))?;
        }
        let absolute = std::path::absolute(path).map_err(Error::io(path))?;
        Ok(Self { name: path.display().to_string(), path: absolute, temporary, listed })
    }

    #[cfg(feature = "models")]
    pub(crate) fn with_text(path: &Path, text: &str) -> Result<Self> {
        let mut file = Self::create(path)?;
        file.write_at(0, text.as_bytes())?;
        Ok(file)
    }

    /// Waits for the disk, then replaces whatever was at the path.
    pub(crate) fn finish(self) -> Result<()> {
        Self::finish_together(vec![self], &[])
    }

    /// Waits for the disk to have all of `files`. Only then does it remove the `stale` ones and put these in
    /// place, in order, and a signal waits for that.
    pub(crate) fn finish_together(files: Vec<Self>, stale: &[PathBuf]) -> Result<()> {
        for file in &files {
            sync(file.temporary.as_file()).map_err(Error::io(file.name.as_ref()))?;
        }
        let (files, _listed): (Vec<_>, Vec<_>) =
            files.into_iter().map(|file| ((file.name, file.path, file.temporary), file.listed)).unzip();
        let _no_exit = unfinished();
        for path in stale {
            match std::fs::remove_file(path) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(Error::io(path)(error)),
                _ => {}
            }
        }
        for (name, path, temporary) in files {
            temporary.persist(path).map_err(|failure| Error::io(name.as_ref())(failure.error))?;
        }
        Ok(())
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
