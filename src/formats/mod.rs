//! File formats, and the traits through which files are read and written.

mod convert;
#[cfg(not(target_arch = "wasm32"))]
mod disk;
#[cfg(all(feature = "models", not(target_arch = "wasm32")))]
mod folder;
mod fortran;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod fuzz;
mod inspect;
mod npy;
#[cfg(not(target_arch = "wasm32"))]
mod paths;
mod read;
pub(crate) mod safetensors;
mod scales;
#[cfg(feature = "models")]
mod text;
mod values;
#[cfg(feature = "models")]
mod weights;
pub(crate) mod write;

use std::collections::BTreeMap;

pub use convert::Conversion;
#[cfg(all(feature = "models", not(target_arch = "wasm32")))]
pub(crate) use disk::AtomicFile;
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use disk::DiskFile;
#[cfg(all(feature = "models", not(target_arch = "wasm32")))]
pub use disk::remove_unfinished_files;
#[cfg(all(feature = "hub", not(target_arch = "wasm32")))]
pub(crate) use disk::sync;
#[cfg(all(feature = "models", not(target_arch = "wasm32")))]
pub(crate) use folder::OutputFolder;
pub use inspect::{Inspection, TensorSummary};
#[cfg(not(target_arch = "wasm32"))]
pub use paths::{ConvertOptions, TensorWriter, convert, convert_with, inspect, save, save_with_metadata};
pub use read::TensorFile;
#[cfg(feature = "models")]
pub use text::decode_text;
#[cfg(feature = "models")]
pub(crate) use text::{TextFile, parse_config, parse_json, read_json, replace_non_finite};
#[cfg(all(feature = "models", not(target_arch = "wasm32")))]
pub(crate) use values::file_type;
#[cfg(feature = "models")]
pub(crate) use weights::{FLOATS, copy_bytes, read_as, read_bytes, read_into};

use crate::base::{BoxFuture, Result};

/// The text that a safetensors file keeps beside its tensors.
pub(crate) type Metadata = BTreeMap<String, String>;

/// How many values are in memory at a time. A multiple of 8, so that slices of every type end on a word.
const SLICE: u64 = 1 << 20;

const BOM: &[u8] = b"\xEF\xBB\xBF";

/// A file read in slices at 64-bit offsets, so that it never has to be whole in memory.
pub(crate) trait File: Send + Sync {
    /// How messages name this file.
    fn name(&self) -> &str;

    /// The file's length in bytes.
    fn size(&self) -> u64;

    /// Fills `into` with the bytes from `offset` on.
    fn read_at<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>>;
}

/// A file being written. Each of its bytes is written exactly once, but in no promised order.
pub(crate) trait Sink: Send {
    /// How messages name this file. Its extension chooses the format.
    fn name(&self) -> &str;

    /// Puts `bytes` at `offset`, which may be past what has been written so far.
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()>;
}

/// How many leading bytes [`placeholder`] needs.
pub(crate) const SNIFF_BYTES: u64 = 256;

/// Recognises what a failed download leaves in a file's place, and says what to do about it.
pub(crate) fn placeholder(start: &[u8]) -> Option<&'static str> {
    let start = start.strip_prefix(BOM).unwrap_or(start).trim_ascii_start();
    let begins = |with: &[u8]| start.get(..with.len()).is_some_and(|s| s.eq_ignore_ascii_case(with));
    if begins(b"version https://git-lfs") {
        Some("this is a Git LFS pointer, not the file itself; run `git lfs pull` to fetch it")
    } else if begins(b"<!doctype html") || begins(b"<html") {
        Some("this is an HTML page, not the file itself; check the address and download it again")
    } else {
        None
    }
}

/// The first [`SNIFF_BYTES`] of a file, or all of a shorter one.
async fn read_start(file: &dyn File) -> Result<Vec<u8>> {
    let mut start = vec![0; file.size().min(SNIFF_BYTES) as usize];
    file.read_at(0, &mut start).await?;
    Ok(start)
}

fn cut_off(size: u64, needed: u64) -> String {
    format!("the file is cut off: it has {size} bytes and needs at least {needed}; download it again")
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod testing {
    use super::*;

    pub(super) const LFS_POINTER: &str =
        "version https://git-lfs.github.com/spec/v1\noid sha256:5af571cb\nsize 269060552\n";

    /// A file that claims `size` bytes and holds only the first of them, so that a test can be large.
    pub(super) struct Sparse {
        pub start: Vec<u8>,
        pub size: u64,
    }

    pub(super) fn file(bytes: impl AsRef<[u8]>) -> Sparse {
        Sparse { start: bytes.as_ref().to_vec(), size: bytes.as_ref().len() as u64 }
    }

    pub(super) struct Memory {
        pub name: &'static str,
        pub bytes: Vec<u8>,
    }

    impl Sink for Memory {
        fn name(&self) -> &str {
            self.name
        }

        fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
            let end = offset as usize + bytes.len();
            self.bytes.resize(end.max(self.bytes.len()), 0);
            self.bytes[offset as usize..end].copy_from_slice(bytes);
            Ok(())
        }
    }

    impl File for Sparse {
        fn name(&self) -> &str {
            "test-file"
        }

        fn size(&self) -> u64 {
            self.size
        }

        fn read_at<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
            assert!(offset + into.len() as u64 <= self.size, "read past the end");
            for (at, byte) in (offset as usize..).zip(into) {
                *byte = self.start.get(at).copied().unwrap_or(0);
            }
            Box::pin(async { Ok(()) })
        }
    }
}
