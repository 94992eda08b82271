//! Language models.

mod adapter;
mod attach;
mod compress;
mod config;
mod defaults;
#[cfg(not(target_arch = "wasm32"))]
mod export;
mod families;
mod files;
#[cfg(not(target_arch = "wasm32"))]
mod inputs;
mod load;
mod matrices;
#[cfg(not(target_arch = "wasm32"))]
mod merge;
mod network;
mod noise;
mod packer;
mod pieces;
mod place;
#[cfg(not(target_arch = "wasm32"))]
mod quantize;
mod rehearsal;
mod rope;
mod sentences;
mod size;
mod t5;
mod tokenizer;
mod transformer;
mod upload;
mod weights;

use std::sync::Arc;

#[cfg(not(target_arch = "wasm32"))]
pub(crate) use adapter::CONFIG_FILE;
pub(crate) use adapter::{Adapter, AdapterFiles, MAX_RANK, Module, WEIGHTS_FILE};
pub use compress::Compress;
pub(crate) use config::Config;
pub(crate) use defaults::Defaults;
#[cfg(feature = "cli")]
pub(crate) use files::pull;
pub use load::LoadOptions;
pub(crate) use network::{Network, Opening, Part};
pub(crate) use rehearsal::{STEPS, compressed_layer, rehearse_config};
pub(crate) use sentences::{Sentences, Task};
pub use tokenizer::Tokenizer;
#[cfg(not(target_arch = "wasm32"))]
pub use {
    load::base_of_adapter,
    merge::{Merge, MergeOptions, merge},
    quantize::{Quantization, QuantizeOptions, quantize},
};

use weights::Stored;

use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::layers::Cache;
use crate::text;

/// A language model or an embedding model on a device. Clones share its weights, and each text gets its own KV cache.
///
/// ```no_run
/// # pollster::block_on(async {
/// use brainfloat::{Device, Model};
///
/// let device = Device::new(&Default::default()).await?;
/// let model = Model::load(&device, "HuggingFaceTB/SmolLM2-135M-Instruct", &Default::default()).await?;
/// let mut answer = model.generate("Why is the sky blue?", &Default::default())?;
/// while let Some(chunk) = answer.next().await? {
///     print!("{}", chunk.text);
/// }
/// # Ok::<_, brainfloat::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Model(Arc<Loaded>);

#[derive(Clone)]
struct Loaded {
    device: Device,
    network: Arc<dyn Network>,
    /// What it does with whole texts, or else why it neither embeds nor reranks.
    sentences: Result<Sentences, String>,
    /// The folder or Hub id that it was loaded from.
    #[cfg(not(target_arch = "wasm32"))]
    name: Option<String>,
    #[cfg(not(target_arch = "wasm32"))]
    inputs: inputs::Inputs,
    /// The checkpoint's tensors, in an order that does not depend on how the device stores them.
    weights: Arc<[Stored]>,
    /// Whether tensors keep the types that they have in their files.
    keeps_types: bool,
    /// What `network` is adapted by, and the model without it.
    adapter: Option<Arc<Adapter>>,
    base: Option<Model>,
    /// Or else how messages name the file that is missing.
    tokenizer: Result<text::Tokenizer, String>,
    /// See [`text::Tokenizer::new`].
    tokenizer_by_class: bool,
    defaults: Defaults,
    options: LoadOptions,
    context: usize,
    weight_bytes: u64,
}

impl Model {
    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The bytes that its weights take on the device, without an adapter's.
    pub fn weight_bytes(&self) -> u64 {
        self.0.weight_bytes
    }

    /// The most tokens in a prompt and its answer together, or in a text to embed.
    pub fn context(&self) -> usize {
        self.0.context
    }

    /// How many token ids there are, and so how many logits a position has.
    pub fn vocabulary_size(&self) -> usize {
        self.0.network.vocabulary()
    }

    /// The ids of plain text, with the start or end token that the tokenizer adds.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenizer()?.encode(text, usize::MAX)
    }

    /// The text of ids, without special tokens.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.tokenizer()?.decode(ids)
    }

    pub(crate) fn network(&self) -> &dyn Network {
        &*self.0.network
    }

    /// An empty KV cache for it.
    pub(crate) fn cache(&self) -> Cache {
        self.network().stack().cache(self.device())
    }

    /// How values between kernels are stored.
    pub(crate) fn activations(&self) -> DType {
        self.0.options.activations
    }

    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn options(&self) -> &LoadOptions {
        &self.0.options
    }

    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn keeps_types(&self) -> bool {
        self.0.keeps_types
    }

    pub(crate) fn defaults(&self) -> &Defaults {
        &self.0.defaults
    }

    pub(crate) fn adapter(&self) -> Option<&Adapter> {
        self.0.adapter.as_deref()
    }

    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn weights(&self) -> &[Stored] {
        &self.0.weights
    }

    pub(crate) fn has_encoder(&self) -> bool {
        self.network().encoder().is_some()
    }

    /// Whether it can [`generate`](Self::generate).
    pub fn generates(&self) -> bool {
        self.network().generates()
    }

    /// Whether it can [`embed`](Self::embed).
    pub fn embeds(&self) -> bool {
        self.sentences("embed", Task::Embed).is_ok()
    }

    /// Whether it can [`rerank`](Self::rerank).
    pub fn reranks(&self) -> bool {
        self.sentences("rerank", Task::Rerank).is_ok()
    }

    /// How it does `task`, if it is made for that.
    pub(crate) fn sentences(&self, op: &'static str, task: Task) -> Result<&Sentences> {
        match &self.0.sentences {
            Ok(sentences) if sentences.rules.task == task => Ok(sentences),
            Ok(sentences) => Err(Error::argument(op, task.model(), sentences.rules.task.advice())),
            Err(reason) => {
                Err(Error::argument(op, task.model(), format!("one that only generates ({reason})")))
            }
        }
    }

    pub(crate) fn expect_generator(&self, op: &'static str) -> Result<()> {
        match &self.0.sentences {
            Ok(sentences) if !self.generates() => {
                Err(Error::argument(op, "a model that generates text", sentences.rules.task.advice()))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a model whose decoder does not predict the very text that it reads.
    pub(crate) fn expect_decoder_only(&self, op: &'static str) -> Result<()> {
        self.expect_generator(op)?;
        if self.has_encoder() {
            return Err(Error::argument(op, "a decoder-only model", "an encoder-decoder"));
        }
        Ok(())
    }

    pub(crate) fn tokenizer(&self) -> Result<&text::Tokenizer> {
        self.0.tokenizer.as_ref().map_err(|file| Error::not_found(file, "no such file, and text needs it"))
    }

    /// The tokens that end an answer: those of the model's config, the tokenizer's, and the chat template's.
    pub(crate) fn end_tokens(&self) -> Vec<u32> {
        let mut tokens = self.0.defaults.end_tokens.clone();
        if let Ok(tokenizer) = &self.0.tokenizer {
            tokens.extend(tokenizer.end_of_text().into_iter().chain(tokenizer.end_of_turn()));
        }
        tokens
    }

    /// Whether `path` leads to one of the files that the model or its adapter was loaded from.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn was_loaded_from(&self, path: impl AsRef<std::path::Path>) -> bool {
        self.0.inputs.contains(path.as_ref())
    }

    /// Refuses ids that cannot be run as one text.
    pub(crate) fn check_ids(&self, op: &'static str, ids: &[u32]) -> Result<()> {
        if let Some(id) = ids.iter().find(|&&id| id as usize >= self.vocabulary_size()) {
            return Err(Error::index(op, format!("token ids below {}", self.vocabulary_size()), id));
        }
        match ids.len() {
            0 => Err(Error::argument(op, "at least one token", "an empty text")),
            tokens if tokens > self.context() => Err(Error::Context { tokens, context: self.context() }),
            _ => Ok(()),
        }
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Model")
            .field("device", self.device())
            .field("weight_bytes", &self.weight_bytes())
            .finish()
    }
}
