//! A model on the Hugging Face Hub, kept in the cache that Python's `huggingface_hub` uses.

mod cache;
mod client;
mod download;
#[cfg(test)]
mod mock;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard, PoisonError};

use cache::{Cache, Key};
use client::{Client, Lookup};
pub(super) use settings::Settings;

use super::{OnProgress, Progress, Source, stays_inside};
use crate::formats::{DiskFile, File};
use crate::{BoxFuture, Error, Result};

/// Whether `model` is `name` or `owner/name`, by the Hub's rules.
pub(super) fn is_model_id(model: &str) -> bool {
    let valid = |part: &str| {
        (1..=96).contains(&part.len())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            && part.trim_matches(['-', '.']) == part
    };
    model.splitn(2, '/').all(valid) && !model.contains("--") && !model.contains("..")
}

/// The main branch of one model. Its futures block while they download.
pub(super) struct Hub {
    model: String,
    cache: Cache,
    client: Client,
    on_progress: OnProgress,
    revision: Mutex<Revision>,
}

/// The first answer fixes the commit, so that a push in the middle of a load cannot mix two versions.
enum Revision {
    Undecided,
    Pinned(Key),
    /// The Hub is out of reach, and what the cache holds of `commit`, if any, is all there is.
    Cached {
        commit: Option<Key>,
        reason: String,
    },
}

/// Where a file is to be had.
enum Place {
    Cache(DiskFile),
    Hub { commit: Key, blob: client::Blob },
    Nowhere,
}

impl Hub {
    pub(super) fn new(model: &str, settings: Settings, on_progress: OnProgress) -> Self {
        let cache = Cache::new(&settings.cache, model);
        let revision = match settings.offline {
            true => Revision::Cached { commit: cache.main(), reason: "HF_HUB_OFFLINE is set".into() },
            false => Revision::Undecided,
        };
        let client = Client::new(model, settings);
        Self { model: model.into(), cache, client, on_progress, revision: Mutex::new(revision) }
    }

    fn revision(&self) -> MutexGuard<'_, Revision> {
        self.revision.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find(&self, file: &str) -> Result<Place> {
        if !stays_inside(file) {
            return Err(Error::format(&self.model, format!("{file:?} is outside the model's folder")));
        }
        let mut revision = self.revision();
        let (commit, blob) = match &*revision {
            Revision::Cached { commit: None, .. } => return Ok(Place::Nowhere),
            // Python leaves no mark for a file it never asked for, so an unknown file counts as absent.
            Revision::Cached { commit: Some(commit), .. } => {
                return Ok(self.cache.open(commit, file)?.map_or(Place::Nowhere, Place::Cache));
            }
            Revision::Pinned(commit) => {
                if let Some(cached) = self.cache.open(commit, file)? {
                    return Ok(Place::Cache(cached));
                }
                if self.cache.is_absent(commit, file) {
                    return Ok(Place::Nowhere);
                }
                match self.client.look_up(commit.as_str(), file, true)? {
                    Lookup::Found { blob, .. } => (commit.clone(), Some(blob)),
                    Lookup::Absent { commit: Some(_) } => (commit.clone(), None),
                    Lookup::Absent { commit: None } => return Ok(Place::Nowhere),
                }
            }
            Revision::Undecided => {
                let known = self.cache.main();
                let cached =
                    known.as_ref().map(|commit| self.cache.open(commit, file)).transpose()?.flatten();
                // With a copy at hand, a user without a network should not wait for retries.
                let (commit, blob) = match (self.client.look_up("main", file, cached.is_none()), cached) {
                    (Ok(Lookup::Found { commit, blob }), _) => (commit, Some(blob)),
                    (Ok(Lookup::Absent { commit: Some(commit) }), _) => (commit, None),
                    (Ok(Lookup::Absent { commit: None }), _) => return Ok(Place::Nowhere),
                    (Err(error), None) => return Err(error),
                    (Err(error), Some(cached)) => {
                        let reason = format!("asking the Hub failed ({error})");
                        *revision = Revision::Cached { commit: known, reason };
                        return Ok(Place::Cache(cached));
                    }
                };
                if known.as_ref() != Some(&commit) {
                    self.cache.set_main(&commit)?;
                }
                *revision = Revision::Pinned(commit.clone());
                if let Some(cached) = self.cache.open(&commit, file)? {
                    return Ok(Place::Cache(cached));
                }
                (commit, blob)
            }
        };
        Ok(match blob {
            Some(blob) => Place::Hub { commit, blob },
            None => {
                self.cache.mark_absent(&commit, file);
                Place::Nowhere
            }
        })
    }

    fn fetch(&self, file: &str) -> Result<Option<DiskFile>> {
        let (commit, blob) = match self.find(file)? {
            Place::Cache(cached) => return Ok(Some(cached)),
            Place::Nowhere => return Ok(None),
            Place::Hub { commit, blob } => (commit, blob),
        };
        let _lock = self.cache.lock(&blob.etag)?;
        // Another commit may share the blob, or another process may have fetched it while we waited.
        let path = self.cache.blob(&blob.etag)?;
        if !path.metadata().is_ok_and(|metadata| metadata.len() == blob.size) {
            let report = |done| (self.on_progress)(Progress::Download { file, done, total: blob.size });
            download::download(&self.client, &commit, file, &blob, &path, &report)?;
        }
        self.cache.link(&commit, file, &blob.etag)?;
        self.cache.open(&commit, file)
    }
}

impl Source for Hub {
    fn describe(&self, file: &str) -> String {
        format!("{}/{file}", self.model)
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>> {
        Box::pin(async move { Ok(self.fetch(file)?.map(|file| Box::new(file) as _)) })
    }

    fn contains<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move { Ok(!matches!(self.find(file)?, Place::Nowhere)) })
    }

    fn missing(&self, file: &str) -> Error {
        match &*self.revision() {
            Revision::Cached { reason, .. } => {
                let cause = format!("not in the cache, and {reason}; download it once while online");
                Error::Network { file: self.describe(file), cause }
            }
            _ => Error::not_found(self.describe(file), "no such file on the Hub"),
        }
    }
}
