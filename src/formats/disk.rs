//! Files on the local disk.

use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use super::File;
use crate::{BoxFuture, Error, Result};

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
            return Err(Error::format(path.display(), "expected a file, got a folder, a pipe or a device"));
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
