//! Keeps a tuner's choices from run to run.
//!
//! An entry is named after the adapter. Its first line is a checksum over the rest, the driver, our version and the
//! table of tiles, so an entry that is stale and one that is damaged are ignored alike. The rest is the choices
//! as JSON.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::backend::gpu::{AdapterInfo, Choice, TILES, Traits};
use crate::base::BoxFuture;

/// Somewhere to keep a few short texts. It may lose them, so nothing here fails.
pub(crate) trait Store: Send + Sync {
    /// The version of the system or the browser. Neither Metal nor WebGPU names its driver.
    fn host(&self) -> String;

    fn load<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Option<String>>;

    fn save(&self, name: &str, text: &str);
}

pub(super) struct Cache {
    store: Option<Box<dyn Store>>,
    name: String,
    /// Of all that an entry is valid for.
    seed: u64,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Cache {
    pub fn new(store: Option<Box<dyn Store>>, adapter: &AdapterInfo, traits: &Traits) -> Self {
        let name = format!("tuning-{:016x}", hash((&adapter.name, adapter.backend, traits)));
        let host = store.as_ref().map(|store| store.host());
        Self { store, name, seed: hash((&adapter.driver, host, env!("CARGO_PKG_VERSION"), TILES)) }
    }

    pub async fn load(&self) -> Vec<Choice> {
        let Some(store) = &self.store else { return Vec::new() };
        store.load(&self.name).await.and_then(|text| self.parse(&text)).unwrap_or_default()
    }

    pub fn save(&self, choices: &[Choice]) {
        let tried: Vec<_> = choices.iter().filter(|choice| choice.tried > 0).collect();
        if let (Some(store), Ok(json)) = (&self.store, serde_json::to_string(&tried)) {
            store.save(&self.name, &self.sealed(&json));
        }
    }

    fn sealed(&self, json: &str) -> String {
        format!("brainfloat tuning 3 {:016x}\n{json}", hash((self.seed, json)))
    }

    fn parse(&self, text: &str) -> Option<Vec<Choice>> {
        let (_, json) = text.split_once('\n').filter(|(_, json)| self.sealed(json) == text)?;
        serde_json::from_str(json).ok()
    }
}

/// A file for each entry.
#[cfg(not(target_arch = "wasm32"))]
impl Store for std::path::PathBuf {
    fn host(&self) -> String {
        format!("{:?}", [sysinfo::System::os_version(), sysinfo::System::kernel_version()])
    }

    fn load<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Option<String>> {
        let read = |file| std::io::read_to_string(std::io::Read::take(file, 1 << 16)).ok();
        Box::pin(std::future::ready(std::fs::File::open(self.join(name)).ok().and_then(read)))
    }

    fn save(&self, name: &str, text: &str) {
        // Not synced: the checksum tells if a crash tore it.
        _ = std::fs::create_dir_all(self).and_then(|()| {
            let mut file = tempfile::NamedTempFile::new_in(self)?;
            std::io::Write::write_all(&mut file, text.as_bytes())?;
            Ok(file.persist(self.join(name))?)
        });
    }
}

/// `brainfloat` in the user's cache folder. A browser's front end brings a store of its own.
pub(super) fn default_store() -> Option<Box<dyn Store>> {
    #[cfg(not(target_arch = "wasm32"))]
    {
        // A Mac's usual folder does not follow this variable.
        let chosen = std::env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
        let caches = chosen.map(std::path::PathBuf::from).or_else(dirs::cache_dir)?;
        Some(Box::new(caches.join("brainfloat")))
    }
    #[cfg(target_arch = "wasm32")]
    None
}
