//! A LoRA adapter on the host.

mod fit;
mod names;
mod read;
mod settings;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use fit::Places;
pub(crate) use names::{HEAD, Module, current, is_embedding};
pub(crate) use read::AdapterFiles;
#[cfg(not(target_arch = "wasm32"))]
pub(super) use read::transpose;

use crate::layers::Factors;
use crate::sources::Checkpoint;
use crate::text::TokenizerFiles;

pub(crate) const CONFIG_FILE: &str = "adapter_config.json";
pub(crate) const WEIGHTS_FILE: &str = "adapter_model.safetensors";
pub(crate) const MAX_RANK: usize = 1024;

/// An adapter that fits a model.
#[derive(Clone)]
pub(crate) struct Adapter {
    pub rank: usize,
    pub alpha: f64,
    /// Whether the scale divides by the rank's root.
    pub rslora: bool,
    /// For the linear modules of the model's layers, by their names in the checkpoint. These can be trained.
    pub factors: BTreeMap<String, Factors>,
    pub frozen: Arc<Frozen>,
}

/// What else an adapter from another trainer may hold. Training leaves it as it is, and saves it again.
///
/// Modules and tensors go by their [`current`] names here.
#[derive(Default)]
pub(crate) struct Frozen {
    /// For the output layer and a vision tower. An embedding's factors have the shapes of an output layer's.
    pub factors: BTreeMap<String, Factors>,
    /// Tensors that take the place of the model's own, each with its name in `file`.
    pub replaced: BTreeMap<String, String>,
    /// The adapter's weights, if it has such tensors, and the names of all of them there.
    pub file: Option<(Checkpoint, Vec<String>)>,
    pub modules_to_save: Vec<String>,
    pub tokenizer: TokenizerFiles,
}

impl Adapter {
    pub fn scale(&self) -> f32 {
        (self.alpha / if self.rslora { (self.rank as f64).sqrt() } else { self.rank as f64 }) as f32
    }
}

impl Frozen {
    /// The factors for the embedding.
    pub fn embedding_factors(&self) -> Option<&Factors> {
        self.factors.iter().find(|(module, _)| is_embedding(module)).map(|(_, factors)| factors)
    }
}
