//! Finds a data set's parts among the files of a folder.

use crate::base::{Error, Result};

const EXTENSIONS: [&str; 6] = ["jsonl", "json", "ndjson", "csv", "tsv", "txt"];

/// A part of a data set that is kept as a folder. Its file ends in `.jsonl`, `.json`, `.csv`, `.tsv` or `.txt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Split {
    /// The file named `train`.
    Train,
    /// The one named `valid`, `validation`, `val`, `dev` or `eval`.
    Validation,
    /// The one named `test`, or else that of [`Validation`](Self::Validation).
    Test,
}

impl Split {
    fn stems(self) -> &'static [&'static str] {
        match self {
            Self::Train => &["train"],
            Self::Validation => &["valid", "validation", "val", "dev", "eval"],
            Self::Test => &["test"],
        }
    }

    /// Its file among the `names` in `folder`.
    pub(crate) fn choose<'a>(self, folder: &str, names: &'a [String]) -> Result<Option<&'a String>> {
        let is_its = |name: &&String| {
            let name = name.to_lowercase();
            name.rsplit_once('.')
                .is_some_and(|(stem, end)| self.stems().contains(&stem) && EXTENSIONS.contains(&end))
        };
        match names.iter().filter(is_its).collect::<Vec<_>>()[..] {
            [] if self == Self::Test => Self::Validation.choose(folder, names),
            [] => Ok(None),
            [only] => Ok(Some(only)),
            [first, second, ..] => {
                Err(Error::format(folder, format!("it has both {first} and {second}; name one of them")))
            }
        }
    }

    pub(crate) fn missing(self, folder: &str) -> Error {
        let or_else = if self == Self::Test { " or valid.jsonl" } else { "" };
        let cause =
            format!("it has no {}.jsonl{or_else}, in that or another format; name a file", self.stems()[0]);
        Error::not_found(folder, cause)
    }

    /// Its file in `folder`, if there is one that is not empty.
    #[cfg(not(target_arch = "wasm32"))]
    pub(super) fn file_in(self, folder: &std::path::Path) -> Result<Option<std::path::PathBuf>> {
        let entries = folder.read_dir().map_err(Error::io(folder))?.flatten();
        let files = entries
            .filter(|entry| entry.path().metadata().is_ok_and(|file| file.is_file() && file.len() > 0));
        let mut names: Vec<_> = files.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        Ok(self.choose(&folder.display().to_string(), &names)?.map(|name| folder.join(name)))
    }

    /// Its file if `path` is a folder, and otherwise `path`.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn require_in(self, path: impl AsRef<std::path::Path>) -> Result<std::path::PathBuf> {
        let path = path.as_ref();
        if !path.is_dir() {
            return Ok(path.into());
        }
        self.file_in(path)?.ok_or_else(|| self.missing(&path.display().to_string()))
    }
}
