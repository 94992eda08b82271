//! Lists and removes the models of the Hugging Face cache, whichever program has put them there.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

use super::cache::Cache;
use super::{Settings, is_model_id};
use crate::base::{Error, Result};

#[derive(Serialize)]
pub(crate) struct CachedModel {
    pub id: String,
    /// Of all its revisions.
    pub bytes: u64,
    /// Whether one of them has its config and all its safetensors weights.
    pub complete: bool,
}

pub(crate) struct Catalogue {
    root: PathBuf,
}

impl Catalogue {
    pub fn from_env() -> Result<Self> {
        Ok(Self { root: Settings::from_env()?.cache })
    }

    pub fn list(&self) -> Result<Vec<CachedModel>> {
        self.ids()?.iter().map(|id| self.describe(id)).collect()
    }

    /// The model that has this id. Its letter case counts, also on a file system where it would not.
    pub fn find(&self, id: &str) -> Result<CachedModel> {
        if !self.ids()?.iter().any(|own| own == id) {
            return Err(Error::not_found(
                id,
                "no such model in the cache; `cache list` shows those that are",
            ));
        }
        self.describe(id)
    }

    /// Deletes a model's own folder, and follows no link out of it.
    pub fn remove(&self, id: &str) -> Result<CachedModel> {
        let (model, cache) = (self.find(id)?, Cache::new(&self.root, id));
        let mut held = Vec::new();
        for path in entries(&cache.locks)? {
            let lock = fs::File::open(&path).map_err(Error::io(&path))?;
            let cause = "another program is downloading it; try again when that has ended";
            lock.try_lock()
                .map_err(|_| Error::Io { file: id.into(), cause: std::io::Error::other(cause) })?;
            held.push(lock);
        }
        // Without its refs nothing takes it for whole, should the rest be cut short.
        if !cache.folder.is_symlink() {
            _ = fs::remove_dir_all(cache.folder.join("refs"));
        }
        fs::remove_dir_all(&cache.folder).map_err(Error::io(&cache.folder))?;
        Ok(model)
    }

    fn ids(&self) -> Result<Vec<String>> {
        let id =
            |path: &PathBuf| Some(path.file_name()?.to_str()?.strip_prefix("models--")?.replace("--", "/"));
        let folders = entries(&self.root)?;
        let mut ids: Vec<_> =
            folders.iter().filter(|path| path.is_dir()).filter_map(id).filter(|id| is_model_id(id)).collect();
        ids.sort_by_key(|id| id.to_lowercase());
        Ok(ids)
    }

    fn describe(&self, id: &str) -> Result<CachedModel> {
        let folder = Cache::new(&self.root, id).folder;
        let snapshots = folder.join("snapshots");
        // Where there are no links, the snapshots hold the files themselves.
        let blobs: u64 = entries(&folder.join("blobs"))?
            .iter()
            .filter_map(|blob| blob.metadata().ok())
            .map(|blob| blob.len())
            .sum();
        let complete = entries(&snapshots)?.iter().any(|snapshot| is_complete(snapshot));
        Ok(CachedModel { id: id.into(), bytes: blobs + bytes_in(&snapshots)?, complete })
    }
}

/// Of a folder that may not exist.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let read = || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>();
    read().map_err(Error::io(folder))
}

/// Links count for nothing.
fn bytes_in(path: &Path) -> Result<u64> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => entries(path)?.iter().map(|entry| bytes_in(entry)).sum(),
        Ok(found) if found.is_file() => Ok(found.len()),
        _ => Ok(0),
    }
}

fn is_complete(snapshot: &Path) -> bool {
    let has = |file: &str| snapshot.join(file).is_file();
    let has_shards = || {
        let index: Value =
            serde_json::from_slice(&fs::read(snapshot.join("model.safetensors.index.json")).ok()?).ok()?;
        Some(index["weight_map"].as_object()?.values().all(|shard| shard.as_str().is_some_and(has)))
    };
    let is_adapter =
        has("adapter_config.json") && (has("adapter_model.safetensors") || has("adapters.safetensors"));
    is_adapter || (has("config.json") && (has("model.safetensors") || has_shards() == Some(true)))
}
