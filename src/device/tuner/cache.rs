//! Keeps a tuner's choices from run to run.
//!
//! An entry is named after the adapter. Its first line is a checksum over the rest, the driver, our version and the
//! table of tiles, so an entry that is stale and one that is damaged are ignored alike. Each further line is a
//! class (M, K, N, two types, the layout), whether its trials are slow, how many tiles were tried, and the
//! winner's number or else 99.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::backend::gpu::{AdapterInfo, Choice, Class, TILES, Traits};
use crate::base::{BoxFuture, DType};

const NO_WINNER: u32 = 99;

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
        let mut lines = String::new();
        for &Choice { class, winner, tried, slow, .. } in
            choices.iter().filter(|choice| choice.tried > 0 || choice.slow)
        {
            let ([m, k, n], [a, b]) = (class.size, class.dtypes.map(|dtype| dtype as u32));
            let (layout, winner) =
                (class.along_rows.into(), winner.map_or(NO_WINNER, |winner| winner as u32));
            [m, k, n, a, b, layout, slow.into(), tried as u32, winner]
                .iter()
                .for_each(|n| _ = write!(lines, "{n} "));
            lines.push('\n');
        }
        self.store.iter().for_each(|store| store.save(&self.name, &self.sealed(&lines)));
    }

    fn sealed(&self, lines: &str) -> String {
        format!("brainfloat tuning 1 {:016x}\n{lines}", hash((self.seed, lines)))
    }

    fn parse(&self, text: &str) -> Option<Vec<Choice>> {
        let (_, lines) = text.split_once('\n').filter(|(_, lines)| self.sealed(lines) == text)?;
        let numbers: Vec<u32> = lines.split_ascii_whitespace().filter_map(|n| n.parse().ok()).collect();
        let choice = |&[m, k, n, a, b, layout, slow, tried, winner]: &[u32; 9]| {
            let dtypes = [*DType::ALL.get(a as usize)?, *DType::ALL.get(b as usize)?];
            let class = Class { size: [m, k, n], dtypes, along_rows: layout != 0 };
            let winner = Some(winner as usize).filter(|&winner| winner < TILES.len());
            Some(Choice { class, winner, tried: tried as usize, slow: slow != 0, cost: 0 })
        };
        numbers.as_chunks().0.iter().map(choice).collect()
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
        let usual = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
        let chosen = std::env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
        let caches: std::path::PathBuf =
            chosen.map(Into::into).or_else(|| Some(std::env::home_dir()?.join(usual)))?;
        Some(Box::new(caches.join("brainfloat")))
    }
    #[cfg(target_arch = "wasm32")]
    None
}
