//! A model's weights, in one safetensors file or in shards.

mod transposed;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use transposed::Transposed;

use super::{Source, require, stays_inside};
use crate::base::{Error, Result};
use crate::formats::safetensors::{Entry, read_header};
use crate::formats::{File, read_json};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const PICKLES: [&str; 2] = ["pytorch_model.bin", "pytorch_model.bin.index.json"];

/// Every tensor of a model, and the open file that holds it.
pub(crate) struct Checkpoint {
    name: String,
    files: Vec<Arc<dyn File>>,
    /// Each entry, with its place in `files`.
    tensors: BTreeMap<String, (Entry, usize)>,
}

impl Checkpoint {
    /// Opens and checks every file, so that nothing is uploaded from a checkpoint that is not whole.
    pub(crate) async fn open(source: &dyn Source) -> Result<Self> {
        if let Some(file) = source.open(SINGLE).await? {
            return Self::of_file(file).await;
        }
        if let Some(index) = source.open(INDEX).await? {
            return Self::open_shards(source, &*index).await;
        }
        for pickle in PICKLES {
            if source.contains(pickle).await? {
                let cause = "pickle checkpoints are not supported; save the model as safetensors";
                return Err(Error::unsupported(source.describe(pickle), cause));
            }
        }
        Err(source.missing(SINGLE))
    }

    /// The bytes of the files that [`open`](Self::open) would find. It fetches only the index.
    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) async fn size(source: &dyn Source) -> Result<u64> {
        if let Some(size) = source.size_of(SINGLE).await? {
            return Ok(size);
        }
        let Some(index) = source.open(INDEX).await? else { return Ok(0) };
        let mut total = 0_u64;
        for shard in read_index(&*index).await?.keys() {
            total = total.saturating_add(source.size_of(shard).await?.unwrap_or(0));
        }
        Ok(total)
    }

    pub(crate) async fn of_file(file: Box<dyn File>) -> Result<Self> {
        let entries = read_header(&*file).await?;
        let tensors = entries.into_iter().map(|entry| (entry.name.clone(), (entry, 0))).collect();
        Ok(Self { name: file.name().into(), files: vec![file.into()], tensors })
    }

    /// Only the index says where a tensor comes from: other files, and other copies in a shard, are ignored.
    async fn open_shards(source: &dyn Source, index: &dyn File) -> Result<Self> {
        let mut files = Vec::new();
        let mut tensors = BTreeMap::new();
        for (shard, names) in read_index(index).await? {
            let file = require(source, &shard).await?;
            let mut entries: BTreeMap<_, _> =
                read_header(&*file).await?.into_iter().map(|entry| (entry.name.clone(), entry)).collect();
            for name in names {
                let entry = entries.remove(&name).ok_or_else(|| {
                    Error::format(
                        file.name(),
                        format!("tensor {name:?} is missing, though {INDEX} puts it here"),
                    )
                })?;
                tensors.insert(name, (entry, files.len()));
            }
            files.push(file.into());
        }
        Ok(Self { name: index.name().into(), files, tensors })
    }

    pub(crate) fn get(&self, name: &str) -> Option<(&Entry, &dyn File)> {
        self.tensors.get(name).map(|(entry, file)| (entry, &*self.files[*file]))
    }

    /// Every tensor, ordered by name.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.tensors.values().map(|(entry, _)| entry)
    }

    /// How messages name the checkpoint: its one file, or its index.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Adds the tensors of a module that has a `folder` of its own, each with the folder's name and a dot in front.
    pub(crate) async fn add_folder(&mut self, source: &dyn Source, folder: &str) -> Result<()> {
        let Self { files, tensors, .. } =
            Self::of_file(require(source, &format!("{folder}/{SINGLE}")).await?).await?;
        for (name, (entry, _)) in tensors {
            self.insert(Entry { name: format!("{folder}.{name}"), ..entry }, self.files.len());
        }
        self.files.extend(files);
        Ok(())
    }

    /// Gives tensors the names that `new` has for them, where those are free.
    pub(crate) fn rename(&mut self, new: impl Fn(&str) -> Option<String>) {
        let changes: Vec<_> = self.tensors.keys().filter_map(|old| Some((old.clone(), new(old)?))).collect();
        for (old, name) in changes {
            if !self.tensors.contains_key(&name)
                && let Some((entry, file)) = self.tensors.remove(&old)
            {
                self.insert(Entry { name, ..entry }, file);
            }
        }
    }

    /// Cuts a matrix or a stack of them, if there is one, into equal matrices of these `names`. They take its rows in order.
    pub(crate) fn unstack(&mut self, name: &str, names: impl FnOnce() -> Vec<String>) {
        let Some((entry, file)) = self.tensors.get(name).cloned() else { return };
        let names = names();
        let (rows, width) = match entry.shape[..] {
            [rows, width] => (rows, width),
            [count, rows, width] => (count * rows, width),
            _ => return,
        };
        if entry.bytes == 0
            || !rows.is_multiple_of(names.len())
            || names.iter().any(|name| self.tensors.contains_key(name))
        {
            return;
        }
        self.tensors.remove(name);
        let (shape, bytes) = (vec![rows / names.len(), width], entry.bytes / names.len() as u64);
        for (i, name) in (0..).zip(names) {
            self.insert(
                Entry {
                    name,
                    shape: shape.clone(),
                    offset: entry.offset + i * bytes,
                    bytes,
                    dtype: entry.dtype,
                },
                file,
            );
        }
    }

    /// Has the float matrices that `picks` read as their transposes.
    pub(crate) fn transpose(&mut self, picks: impl Fn(&str) -> bool) {
        let recent = Default::default();
        for (entry, file) in self.tensors.values_mut().filter(|(entry, _)| picks(&entry.name)) {
            if let Some(transposed) = Transposed::new(&self.files[*file], entry, &recent) {
                entry.shape.reverse();
                *file = self.files.len();
                self.files.push(Arc::new(transposed));
            }
        }
    }

    fn insert(&mut self, entry: Entry, file: usize) {
        self.tensors.insert(entry.name.clone(), (entry, file));
    }
}

/// The names of each shard's tensors.
async fn read_index(index: &dyn File) -> Result<BTreeMap<String, Vec<String>>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    let mut shards = BTreeMap::<String, Vec<String>>::new();
    for (tensor, shard) in read_json::<Index>(index).await?.weight_map {
        if !stays_inside(&shard) {
            let cause = format!("shard {shard:?} is outside the model's folder");
            return Err(Error::format(index.name(), cause));
        }
        shards.entry(shard).or_default().push(tensor);
    }
    Ok(shards)
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use pollster::block_on;
    use safetensors::Dtype;
    use safetensors::tensor::TensorView;

    use super::*;
    use crate::sources::Folder;

    /// A file of one-byte tensors.
    fn weights(tensors: &[(&str, u8)]) -> Vec<u8> {
        let view = |byte| TensorView::new(Dtype::U8, vec![1], std::slice::from_ref(byte)).unwrap();
        safetensors::serialize(tensors.iter().map(|(name, byte)| (name, view(byte))), None).unwrap()
    }

    fn index(a: &str, b: &str) -> Vec<u8> {
        serde_json::json!({ "metadata": {}, "weight_map": { "a": a, "b": b } }).to_string().into()
    }

    /// The value of each tensor in a folder of these files.
    fn load(files: &[(&str, Vec<u8>)]) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir().unwrap();
        for (name, bytes) in files {
            std::fs::write(folder.path().join(name), bytes).unwrap();
        }
        let checkpoint = block_on(Checkpoint::open(&Folder::new(folder.path())))?;
        assert!(checkpoint.name().ends_with(files[0].0));
        let value = |entry: &Entry| {
            let (entry, file) = checkpoint.get(&entry.name).unwrap();
            let mut byte = [0];
            block_on(file.read_at(entry.offset, &mut byte))?;
            Result::<_>::Ok(byte[0])
        };
        checkpoint.entries().map(value).collect()
    }

    #[test]
    fn shards_equal_the_single_file_whatever_lies_beside_them() {
        assert_eq!(load(&[(SINGLE, weights(&[("a", 1), ("b", 2)]))]).unwrap(), [1, 2]);
        let sharded = load(&[
            (INDEX, index("one", "two")),
            ("one", weights(&[("a", 1)])),
            ("two", weights(&[("a", 7), ("b", 2)])),
            ("old.safetensors", weights(&[("a", 8), ("b", 9)])),
        ]);
        assert_eq!(sharded.unwrap(), [1, 2]);
    }

    #[test]
    fn errors_name_what_is_missing() {
        let sharded = |b| vec![(INDEX, index("one", b)), ("one", weights(&[("a", 1)]))];
        for (files, cause) in [
            (sharded("two"), "two: no such file"),
            (sharded("one"), "one: tensor \"b\" is missing"),
            (sharded("../two"), "outside the model's folder"),
            (sharded("/two"), "outside the model's folder"),
            (vec![(INDEX, b"{}".to_vec())], "missing field `weight_map`"),
            (vec![("pytorch_model.bin", vec![])], "pytorch_model.bin: pickle"),
            (vec![], "model.safetensors: no such file"),
        ] {
            let error = load(&files).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
