//! The folder that `finetune` or `merge` writes into.

use std::io::ErrorKind;
use std::path::{Component, Path};

use crate::{Failure, Outcome};

/// Whether an output folder holds anything but hidden files.
pub fn is_occupied(folder: &Path) -> Outcome<bool> {
    // `missing/../old` leads nowhere until `missing` is made, and then to `old`.
    let detour = folder.components().any(|part| part == Component::ParentDir);
    let made = if detour { std::fs::create_dir_all(folder) } else { Ok(()) };
    match made.and_then(|()| folder.read_dir()) {
        Ok(entries) => {
            Ok(entries.flatten().any(|entry| !entry.file_name().to_string_lossy().starts_with('.')))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(Failure::Error(format!("{}: {error}", folder.display()))),
    }
}

/// Removes the unfinished files that a killed run left in an output folder.
pub fn sweep(folder: &Path) {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(".brainfloat-")) {
        _ = std::fs::remove_file(entry.path());
    }
}
