//! The folder that a fine-tune or a merge writes into.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::base::{Error, Result};

/// An output folder that no other run can have for as long as this lives.
pub(crate) struct OutputFolder {
    path: PathBuf,
    /// The folders that were made for it, innermost first. They go again if they stay empty.
    made: Vec<PathBuf>,
    lock: Option<File>,
}

impl OutputFolder {
    pub fn claim(path: &Path) -> Result<Self> {
        let failure = |error: std::io::Error| {
            let busy = "another run is writing into this folder; wait for it, or name another";
            let kind = error.kind();
            Error::io(path)(if kind == ErrorKind::WouldBlock {
                std::io::Error::new(kind, busy)
            } else {
                error
            })
        };
        let is_new = |folder: &&Path| !folder.exists() && folder.file_name().is_some();
        // `missing/../old` leads nowhere until `missing` is made, and then to `old`, which is not new.
        let has_detour = path.components().any(|part| part == std::path::Component::ParentDir);
        let made =
            path.ancestors().take_while(|folder| is_new(folder) && !has_detour).map(PathBuf::from).collect();
        std::fs::create_dir_all(path).map_err(failure)?;
        let lock = Some(lock(path).map_err(failure)?);
        Ok(Self { path: path.into(), made, lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it holds anything but hidden files.
    pub fn is_occupied(&self) -> bool {
        self.names().any(|name| !name.starts_with('.'))
    }

    /// Removes the unfinished files that a killed run left.
    pub fn sweep(&self) {
        for name in self.names().filter(|name| name.starts_with(".brainfloat-")) {
            _ = std::fs::remove_file(self.path.join(name));
        }
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let entries = self.path.read_dir().into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
    }
}

impl Drop for OutputFolder {
    fn drop(&mut self) {
        // Closing alone would leave the lock with a process that was forked meanwhile.
        _ = self.lock.take().map(|file| file.unlock());
        for folder in &self.made {
            _ = std::fs::remove_dir(folder);
        }
    }
}

/// Locks the folder itself, which leaves nothing behind however the process ends.
#[cfg(unix)]
fn lock(folder: &Path) -> std::io::Result<File> {
    let file = File::open(folder)?;
    match file.try_lock() {
        Err(std::fs::TryLockError::WouldBlock) => Err(ErrorKind::WouldBlock.into()),
        // Some network shares have no locks, and are still worth writing to.
        _ => Ok(file),
    }
}

/// Opens a file that nobody else may, and that the system removes when the process ends.
#[cfg(windows)]
fn lock(folder: &Path) -> std::io::Result<File> {
    use std::os::windows::fs::OpenOptionsExt;
    const DELETE_ON_CLOSE: u32 = 0x0400_0000;
    const SHARING_VIOLATION: i32 = 32;
    let mut options = File::options();
    options.write(true).create(true).truncate(false).share_mode(0).custom_flags(DELETE_ON_CLOSE);
    options.open(folder.join(".lock")).map_err(|error| match error.raw_os_error() {
        Some(SHARING_VIOLATION) => ErrorKind::WouldBlock.into(),
        _ => error,
    })
}
