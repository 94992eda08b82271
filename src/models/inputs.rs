//! Remembers which files on disk a job has read, so that none of them is taken for its output.

use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::base::{BoxFuture, Error, Result, lock};
use crate::formats::File;
use crate::sources::Source;

/// Clones share their list.
#[derive(Clone, Default)]
pub(super) struct Inputs(Arc<Mutex<Vec<String>>>);

impl Inputs {
    /// `source`, with every file that is opened through it noted here.
    pub fn recording<'a>(&'a self, source: &'a dyn Source) -> impl Source {
        Recording { inputs: self, source }
    }

    /// Whether `path` leads to one of the files, by whatever name or link.
    pub fn contains(&self, path: &Path) -> bool {
        let files = lock(&self.0);
        path.is_file() && files.iter().any(|file| same_file::is_same_file(file, path).unwrap_or(false))
    }

    /// The folder of the first file that has this name.
    #[cfg(feature = "server")]
    pub fn folder_of(&self, name: &str) -> Option<String> {
        let files = lock(&self.0);
        let file = files.iter().map(Path::new).find(|file| file.ends_with(name))?;
        Some(file.parent()?.display().to_string())
    }

    async fn note(
        &self,
        opening: BoxFuture<'_, Result<Option<Box<dyn File>>>>,
    ) -> Result<Option<Box<dyn File>>> {
        let file = opening.await?;
        let mut files = lock(&self.0);
        files.extend(file.as_ref().map(|file| file.name().to_owned()));
        Ok(file)
    }
}

struct Recording<'a> {
    inputs: &'a Inputs,
    source: &'a dyn Source,
}

impl Source for Recording<'_> {
    fn describe(&self, file: &str) -> String {
        self.source.describe(file)
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>> {
        Box::pin(self.inputs.note(self.source.open(file)))
    }

    fn open_if_known<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>> {
        Box::pin(self.inputs.note(self.source.open_if_known(file)))
    }

    fn contains<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<bool>> {
        self.source.contains(file)
    }

    fn size_of<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<u64>>> {
        self.source.size_of(file)
    }

    fn missing(&self, file: &str) -> Error {
        self.source.missing(file)
    }
}
