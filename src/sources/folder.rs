//! A model in a folder on disk.

use std::path::PathBuf;

use super::Source;
use crate::base::{BoxFuture, Result};
use crate::formats::{DiskFile, File};

pub(crate) struct Folder(PathBuf);

impl Folder {
    pub(crate) fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }
}

impl Source for Folder {
    fn describe(&self, file: &str) -> String {
        self.0.join(file).display().to_string()
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>> {
        Box::pin(async move { Ok(DiskFile::open(&self.0.join(file))?.map(|file| Box::new(file) as _)) })
    }
}
