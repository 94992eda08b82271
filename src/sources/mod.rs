//! Where a model's files come from. A source only finds bytes; it knows nothing of what they mean.

use crate::formats::File;
use crate::{BoxFuture, Result};

/// A model's folder, wherever it is.
pub(crate) trait Source: Send + Sync {
    /// How messages name `file` in this source.
    fn describe(&self, file: &str) -> String;

    /// Opens `file`, fetching it first if need be. `None` means that the source has no such file.
    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>>;
}
