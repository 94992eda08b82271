//! What generation and adapters need of an architecture.

use std::sync::Arc;

use super::Decoder;
use crate::base::{DType, Result};
use crate::layers::Linear;
use crate::tensor::Tensor;

/// How many of a prompt's tokens run at a time. It bounds the memory for activations.
pub(crate) const PROMPT_CHUNK: usize = 256;

/// A part of a network that an adapter may change.
pub(crate) enum Part<'a> {
    Embedding(&'a mut Linear),
    Head(&'a mut Linear),
    /// One of a layer's linear layers.
    Layer(&'a mut Linear),
    /// The checkpoint's tensors `parts`, each with its length, joined and with `shift` added.
    Norm {
        parts: &'a [(String, usize)],
        shift: f32,
        weight: &'a mut Tensor,
    },
}

/// Sees each part, always in the same order and the embedding before the output layer, and may change it.
pub(crate) type Change<'a> = &'a mut dyn FnMut(Part) -> Result<()>;

/// A loaded architecture.
pub(crate) trait Network: Send + Sync {
    /// A new text, in which at most `capacity` tokens will be fed.
    fn start(&self, capacity: usize, activations: DType) -> Result<Box<dyn Session>>;

    fn layers(&self) -> usize;

    fn vocabulary(&self) -> usize;

    /// A copy that shares the weights, with `change` made to it.
    fn adapted(&self, change: Change) -> Result<Arc<dyn Network>>;

    /// Itself, if it is decoder-only, which is what can be trained.
    fn decoder(&self) -> Option<&Decoder> {
        None
    }

    /// For an encoder-decoder, the token that its answer starts from.
    fn decoder_start(&self) -> Option<u32> {
        None
    }
}

/// One text's way through a network, with its KV cache.
pub(crate) trait Session: Send {
    /// For an encoder-decoder, reads the whole prompt. This comes before any `feed`.
    fn encode(&mut self, _prompt: &[u32], _probe: &mut Probe) -> Result<()> {
        Ok(())
    }

    /// Makes room for `tokens` in all. A cache that has to grow doubles, up to `most`.
    fn reserve(&mut self, _tokens: usize, _most: usize) -> Result<()> {
        Ok(())
    }

    /// Appends at most [`PROMPT_CHUNK`] u32 `ids` [tokens], and gives their last hidden states [tokens, hidden].
    fn feed(&mut self, ids: &Tensor, probe: &mut Probe) -> Result<Tensor>;

    /// The f32 logits [rows, vocabulary] of some of those rows.
    fn logits(&self, hidden: &Tensor) -> Result<Tensor>;

    /// Forgets all but the first `len` tokens, or else all of them. Gives how many are kept.
    fn rewind(&mut self, len: usize) -> usize;

    fn cache_bytes(&self) -> u64;
}

/// Collects the largest magnitude that each layer stores, if it is on.
#[derive(Default)]
pub(crate) struct Probe {
    on: bool,
    pub peaks: Vec<(String, Tensor)>,
}

impl Probe {
    pub fn on() -> Self {
        Self { on: true, peaks: Vec::new() }
    }

    pub fn is_on(&self) -> bool {
        self.on
    }

    pub fn see(&mut self, layer: &str, activations: &[&Tensor]) -> Result<()> {
        for tensor in activations.iter().filter(|_| self.on) {
            let peak = tensor.abs()?.max(None)?;
            match self.peaks.iter_mut().find(|entry| entry.0 == layer) {
                Some((_, earlier)) => *earlier = earlier.maximum(peak)?,
                None => self.peaks.push((layer.to_owned(), peak)),
            }
        }
        Ok(())
    }
}
