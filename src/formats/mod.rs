//! File formats for tensors.

use crate::{BoxFuture, Result};

/// A file read in slices at 64-bit offsets, so that it never has to be whole in memory.
pub(crate) trait File: Send + Sync {
    /// How messages name this file.
    fn name(&self) -> &str;

    /// The file's length in bytes.
    fn size(&self) -> u64;

    /// Fills `into` with the bytes from `offset` on.
    fn read_at<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>>;
}
