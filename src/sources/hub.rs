//! A model on the Hugging Face Hub, kept in the cache that Python's `huggingface_hub` uses.

mod address;
mod blob;
mod cache;
#[cfg(feature = "cli")]
pub(super) mod catalogue;
mod client;
mod download;
#[cfg(test)]
mod mock;
mod records;
mod retry;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard};

use blob::Blob;
use cache::{Cache, Key};
use client::{Client, Lookup};
use records::Record;
pub(super) use settings::Settings;

use super::{OnProgress, Progress, Source, stays_inside};
use crate::base::{BoxFuture, Error, Result, lock};
use crate::formats::{DiskFile, File};

/// Whether `model` is `name` or `owner/name`, by the Hub's rules.
pub(super) fn is_model_id(model: &str) -> bool {
    let valid = |part: &str| {
        (1..=96).contains(&part.len())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            && part.trim_matches(['-', '.']) == part
    };
    model.splitn(2, '/').all(valid) && !model.contains("--") && !model.contains("..")
}

/// One revision of one model. Its futures block while they download.
pub(super) struct Hub {
    model: String,
    revision: String,
    cache: Cache,
    client: Client,
    on_progress: OnProgress,
    state: Mutex<State>,
}

/// The first answer fixes the commit, so that a push in the middle of a load cannot mix two versions.
#[derive(Clone)]
enum State {
    Undecided,
    Pinned(Key),
    /// Nothing can be downloaded, and what the cache holds of `commit`, if any, is all there is.
    Cached {
        commit: Option<Key>,
        reason: String,
    },
}

/// What to make of a file that cannot be fetched and that the cache knows nothing of.
#[derive(Clone, Copy, PartialEq)]
enum Unknown {
    IsAnError,
    IsAbsent,
}

/// Where a file is to be had.
enum Place {
    Cache(DiskFile),
    Hub { commit: Key, blob: Blob },
    Nowhere,
}

impl Hub {
    pub(super) fn new(
        model: &str,
        revision: Option<&str>,
        settings: Settings,
        on_progress: OnProgress,
    ) -> Result<Self> {
        let revision = revision.unwrap_or("main");
        // A revision becomes a path under `refs`.
        if !stays_inside(revision) {
            return Err(Error::argument("revision", "a branch, a tag or a commit", format!("{revision:?}")));
        }
        let cache = Cache::new(&settings.cache, model);
        let state = match settings.offline {
            true => {
                State::Cached { commit: cache.commit_of(revision), reason: "HF_HUB_OFFLINE is set".into() }
            }
            false => State::Undecided,
        };
        Ok(Self {
            model: model.into(),
            revision: revision.into(),
            cache,
            client: Client::new(model, settings, on_progress.clone()),
            on_progress,
            state: Mutex::new(state),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn note(&self, message: &str) {
        (self.on_progress)(Progress::Note { message });
    }

    fn find(&self, file: &str, unknown: Unknown) -> Result<Place> {
        if !stays_inside(file) {
            return Err(Error::format(&self.model, format!("{file:?} is outside the model's folder")));
        }
        let mut state = self.state();
        let mut answer = None;
        if matches!(*state, State::Undecided) {
            (*state, answer) = self.decide(file)?;
        }
        match &*state {
            State::Undecided | State::Cached { commit: None, .. } => Ok(Place::Nowhere),
            State::Pinned(commit) => self.find_online(commit, file, answer),
            State::Cached { commit: Some(commit), reason } => self.find_cached(commit, file, unknown, reason),
        }
    }

    /// Asks which commit the revision is at, and so also what `file` is. A mirror that lacks it does not say.
    fn decide(&self, file: &str) -> Result<(State, Option<Lookup>)> {
        let cached = self.cache.commit_of(&self.revision);
        // With the weights at hand, a user without a network should not wait for retries.
        let retry = !cached.as_ref().is_some_and(|commit| self.cache.has_weights(commit));
        let reason = match self.client.look_up(&self.revision, file, retry) {
            Err(error) if cached.is_none() => return Err(error),
            Err(error) => format!("asking the Hub failed ({error})"),
            Ok(lookup) => {
                let Some(commit) = lookup.commit.clone() else { return Ok((State::Undecided, None)) };
                let is_newer = cached.as_ref().is_some_and(|cached| *cached != commit);
                if let Some(Err(error)) = is_newer.then(|| self.cache.check_writable()) {
                    format!("the Hub's newer commit cannot be stored ({error})")
                } else {
                    return Ok((State::Pinned(commit), Some(lookup)));
                }
            }
        };
        self.note(&format!("using the cached {}, since {reason}", self.model));
        Ok((State::Cached { commit: cached, reason }, None))
    }

    fn find_online(&self, commit: &Key, file: &str, answer: Option<Lookup>) -> Result<Place> {
        let cached = match (self.cache.open(commit, file)?, self.cache.recorded(commit, file)) {
            (Some(cached), Some(Record::Present(blob))) if blob.is_in(cached.name().as_ref()) => {
                return Ok(Place::Cache(cached));
            }
            (None, Some(Record::Absent)) => return Ok(Place::Nowhere),
            (_, Some(Record::Present(_))) => None,
            (cached, _) => cached,
        };
        // A copy that nothing speaks against is used if the Hub cannot confirm it.
        let answer = answer.map_or_else(|| self.client.look_up(commit.as_str(), file, cached.is_none()), Ok);
        let lookup = match (answer, cached) {
            (Err(_) | Ok(Lookup { blob: None, .. }), Some(cached)) => return Ok(Place::Cache(cached)),
            (lookup, _) => lookup?,
        };
        if lookup.commit.is_some() {
            self.cache.record(commit, file, lookup.blob.as_ref());
        } else {
            self.cache.record_unlisted(commit, file);
        }
        let Some(blob) = lookup.blob else { return Ok(Place::Nowhere) };
        Ok(match self.cache.open(commit, file)? {
            Some(cached) if blob.is_in(cached.name().as_ref()) => Place::Cache(cached),
            _ => Place::Hub { commit: commit.clone(), blob },
        })
    }

    fn find_cached(&self, commit: &Key, file: &str, unknown: Unknown, reason: &str) -> Result<Place> {
        match (self.cache.open(commit, file)?, self.cache.recorded(commit, file)) {
            (Some(cached), Some(Record::Present(blob))) if !blob.is_in(cached.name().as_ref()) => {
                let cause = format!("the cached copy is damaged, and {reason}; load it once while online");
                Err(Error::format(self.describe(file), cause))
            }
            (Some(cached), _) => Ok(Place::Cache(cached)),
            (None, Some(Record::Absent | Record::Unlisted)) => Ok(Place::Nowhere),
            (None, None) if unknown == Unknown::IsAbsent || self.cache.implies_absence(commit, file) => {
                Ok(Place::Nowhere)
            }
            (None, _) => Err(self.not_cached(file, reason)),
        }
    }

    fn not_cached(&self, file: &str, reason: &str) -> Error {
        let cause = format!("not in the cache, and {reason}; download it once while online");
        Error::Network { file: self.describe(file), cause }
    }

    fn fetch(&self, file: &str, unknown: Unknown) -> Result<Option<Box<dyn File>>> {
        let (commit, blob) = match self.find(file, unknown)? {
            Place::Cache(cached) => return Ok(Some(Box::new(cached))),
            Place::Nowhere => return Ok(None),
            Place::Hub { commit, blob } => (commit, blob),
        };
        if let Err(error) = self.cache.check_writable() {
            if unknown == Unknown::IsAbsent {
                self.note(&format!(
                    "{} is left out, since it cannot be stored ({error})",
                    self.describe(file)
                ));
                return Ok(None);
            }
            let cause = format!("it cannot be stored ({error}); set HF_HOME to a folder that you can write");
            return Err(Error::Io { file: self.describe(file), cause: std::io::Error::other(cause) });
        }
        let _lock = self.cache.lock(&blob.etag)?;
        if let Some(cached) = self.cache.open(&commit, file)?
            && !blob.is_in(cached.name().as_ref())
        {
            let copy = self.cache.set_aside(&commit, file, cached.size())?;
            let kept =
                copy.map(|copy| format!("; the old one is now {}", copy.display())).unwrap_or_default();
            self.note(&format!(
                "the cached {} differs from the Hub's, and is replaced{kept}",
                self.describe(file)
            ));
        }
        // Another commit may share the blob, or another process may have fetched it while we waited.
        let path = self.cache.blob(&blob.etag);
        if !blob.is_in(&path) {
            let report = |done| (self.on_progress)(Progress::Download { file, done, total: blob.size });
            download::download(&self.client, &commit, file, &blob, &path, &report)?;
        }
        self.cache.link(&commit, file, &blob.etag)?;
        Ok(self.cache.open(&commit, file)?.map(|file| Box::new(file) as _))
    }
}

impl Source for Hub {
    fn describe(&self, file: &str) -> String {
        format!("{}/{file}", self.model)
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>> {
        Box::pin(async move { self.fetch(file, Unknown::IsAnError) })
    }

    fn open_if_known<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>> {
        Box::pin(async move { self.fetch(file, Unknown::IsAbsent) })
    }

    fn contains<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move { Ok(!matches!(self.find(file, Unknown::IsAbsent)?, Place::Nowhere)) })
    }

    fn size_of<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<u64>>> {
        Box::pin(async move {
            Ok(match self.find(file, Unknown::IsAbsent)? {
                Place::Cache(cached) => Some(cached.size()),
                Place::Hub { blob, .. } => Some(blob.size),
                Place::Nowhere => None,
            })
        })
    }

    /// The ref moves only now, so that a load that broke off leaves the last whole snapshot in use.
    fn keep(&self) {
        let State::Pinned(commit) = self.state().clone() else { return };
        if let Err(error) = self.cache.set_commit(&self.revision, &commit) {
            self.note(&format!("this commit of {} will not be found offline ({error})", self.model));
        }
    }

    fn missing(&self, file: &str) -> Error {
        match &*self.state() {
            State::Cached { reason, .. } => self.not_cached(file, reason),
            _ => Error::not_found(self.describe(file), "no such file on the Hub"),
        }
    }
}
