//! Where a model's files come from. A source only finds bytes; it knows nothing of what they mean.

mod checkpoint;
#[cfg(not(target_arch = "wasm32"))]
mod folder;
#[cfg(all(feature = "hub", not(target_arch = "wasm32")))]
mod hub;

use std::sync::Arc;

pub(crate) use checkpoint::Checkpoint;
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use folder::Folder;
#[cfg(feature = "cli")]
pub(crate) use hub::catalogue::Catalogue;

use crate::base::{BoxFuture, Error, Result};
use crate::formats::File;

/// A model's folder, wherever it is.
pub(crate) trait Source: Send + Sync {
    /// How messages name `file` in this source.
    fn describe(&self, file: &str) -> String;

    /// Opens `file`, fetching it first if need be. `None` means that the source has no such file.
    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>>;

    /// As [`open`](Self::open), for an optional file that a cache may never have been asked for. Such a file
    /// counts as absent while the network is out of reach.
    fn open_if_known<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>> {
        self.open(file)
    }

    /// Hears that the files opened so far made a whole model or adapter.
    #[cfg(not(target_arch = "wasm32"))]
    fn keep(&self) {}

    /// Whether `file` exists. A source for which opening means downloading has a cheaper answer.
    fn contains<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move { Ok(self.open(file).await?.is_some()) })
    }

    /// The length of `file`, if it exists. A source for which opening means downloading has a cheaper answer.
    #[cfg(not(target_arch = "wasm32"))]
    fn size_of<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<u64>>> {
        Box::pin(async move { Ok(self.open(file).await?.map(|file| file.size())) })
    }

    /// The error for a `file` that is needed and that [`open`](Self::open) did not find.
    fn missing(&self, file: &str) -> Error {
        Error::not_found(self.describe(file), "no such file")
    }
}

/// How far the loading of a model has come. Counts are in bytes.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// A file is being downloaded. A file that is already in the cache reports nothing.
    #[non_exhaustive]
    Download {
        /// The file's name within the model.
        file: &'a str,
        /// Bytes on disk so far. A resumed download starts above zero, and a restarted one falls back.
        done: u64,
        /// The file's size.
        total: u64,
    },
    /// The weights are being copied to the device.
    #[non_exhaustive]
    Load {
        /// Bytes copied so far.
        done: u64,
        /// Bytes to copy in all.
        total: u64,
    },
    /// Something that the user should hear of, such as a wait or a fallback.
    #[non_exhaustive]
    Note {
        /// One line.
        message: &'a str,
    },
}

pub(crate) type OnProgress = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

/// Opens a file that has to be there.
pub(crate) async fn require(source: &dyn Source, file: &str) -> Result<Box<dyn File>> {
    source.open(file).await?.ok_or_else(|| source.missing(file))
}

/// Finds the source that a user means by `model`: a folder if there is one, else a model on the Hub.
#[cfg(not(target_arch = "wasm32"))]
#[cfg_attr(not(feature = "hub"), expect(unused_variables, reason = "only downloads report progress"))]
pub(crate) fn locate(
    model: &str,
    revision: Option<&str>,
    on_progress: OnProgress,
) -> Result<Box<dyn Source>> {
    let path = std::path::Path::new(model);
    if model.is_empty() {
        return Err(Error::argument("model", "a folder or a Hub id", "an empty name"));
    }
    if path.is_dir() {
        if let Some(revision) = revision {
            return Err(Error::argument(
                "revision",
                format!("none for the folder {model}"),
                format!("{revision:?}"),
            ));
        }
        return Ok(Box::new(Folder::new(path)));
    }
    if path.exists() {
        return Err(Error::not_found(model, "this is a file; name the folder that holds config.json"));
    }
    #[cfg(feature = "hub")]
    if hub::is_model_id(model) {
        return Ok(Box::new(hub::Hub::new(model, revision, hub::Settings::from_env()?, on_progress)?));
    }
    let cause = match cfg!(feature = "hub") {
        true => "no such folder, and not a Hub id of the form owner/name",
        false => "no such folder, and downloads need the `hub` feature",
    };
    let name = if model.contains("://") { without_secrets(model) } else { model.into() };
    Err(Error::not_found(name, cause))
}

/// A model on the Hub, even where a folder has the same name.
#[cfg(feature = "cli")]
pub(crate) fn on_the_hub(id: &str, revision: Option<&str>, on_progress: OnProgress) -> Result<impl Source> {
    if !hub::is_model_id(id) {
        return Err(Error::argument("model", "a Hub id of the form owner/name", without_secrets(id)));
    }
    hub::Hub::new(id, revision, hub::Settings::from_env()?, on_progress)
}

/// An address as messages give it: without the query and the password. It need not be a valid one.
#[cfg(not(target_arch = "wasm32"))]
fn without_secrets(address: &str) -> String {
    let (scheme, rest) = address.split_at(address.find("://").map_or(0, |at| at + "://".len()));
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    format!("{scheme}{}", rest.rsplit('@').next().unwrap_or_default())
}

/// Whether `file`, joined to a folder, stays inside it on every platform.
pub(crate) fn stays_inside(file: &str) -> bool {
    !file.contains(|c: char| c == '\\' || c == ':' || c.is_control())
        && file.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_found_and_a_wrong_path_is_explained() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name).display().to_string();
        let locate = |model: &str| locate(model, None, Arc::new(|_| ()));
        std::fs::write(path("config.json"), "{}").unwrap();

        let source = locate(&path("")).unwrap();
        assert_eq!(pollster::block_on(require(&*source, "config.json")).unwrap().size(), 2);
        let error = pollster::block_on(require(&*source, "other.json")).err().unwrap();
        assert_eq!(error.to_string(), format!("{}: no such file", path("other.json")));

        for (model, cause) in [
            (path("config.json").as_str(), "this is a file"),
            (path("absent").as_str(), "no such folder"),
            ("./absent", "no such folder"),
            ("", "an empty name"),
        ] {
            let error = locate(model).err().unwrap().to_string();
            assert!(error.contains(model) && error.contains(cause), "{error}");
        }
        let error = locate("https://me:secret@host.example/model?signature=secret").err().unwrap();
        assert!(error.to_string().starts_with("https://host.example/model: no such folder"), "{error}");
        let error = super::locate(&path(""), Some("v1"), Arc::new(|_| ())).err().unwrap();
        assert!(error.to_string().starts_with("revision: expected none for the folder"), "{error}");
    }
}
