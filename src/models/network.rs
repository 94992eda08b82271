//! What the engine, training and adapters need of an architecture.

use std::sync::Arc;

use crate::base::{DType, Result};
use crate::layers::{Batch, Cache, Linear, Probe, SequenceId, Stack};
use crate::tensor::Tensor;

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

/// How a network takes a prompt.
pub(crate) struct Opening {
    /// What [`Network::encode`] reads.
    pub source: Vec<u32>,
    /// What the answer continues.
    pub text: Vec<u32>,
}

/// A loaded architecture: a function of a packed batch and a cache. It holds nothing of any sequence.
pub(crate) trait Network: Send + Sync {
    /// The last hidden states `[rows, hidden]` of a batch, before the final norm.
    ///
    /// With a cache, the batch continues its sequences through the [`stack`](Self::stack). Without one it has
    /// whole texts, which go through the [`encoder`](Self::encoder) if there is one.
    fn forward(&self, batch: &Batch, cache: Option<&Cache>, probe: &mut Probe) -> Result<Tensor>;

    /// Whether it has an output layer, and so can run with a cache and give logits.
    fn generates(&self) -> bool {
        true
    }

    /// The f32 logits `[rows, vocabulary]` of some of the stack's last hidden states.
    fn logits(&self, hidden: &Tensor) -> Result<Tensor>;

    fn vocabulary(&self) -> usize;

    /// The layers that give its result.
    fn stack(&self) -> &Stack;

    /// The layers that read a prompt, if those are others.
    fn encoder(&self) -> Option<&Stack> {
        None
    }

    fn open(&self, prompt: &[u32]) -> Opening {
        Opening { source: Vec::new(), text: prompt.to_vec() }
    }

    /// Prepares an empty sequence from the `source` of its opening.
    fn encode(
        &self,
        _source: &[u32],
        _: (&mut Cache, SequenceId),
        _activations: DType,
        _: &mut Probe,
    ) -> Result<()> {
        Ok(())
    }

    /// A copy that shares the weights, with `change` made to it.
    fn adapted(&self, change: Change) -> Result<Arc<dyn Network>>;

    /// The starts of the names of the checkpoint's tensors that are for other inputs than text.
    fn unused(&self) -> &'static [&'static str] {
        &[]
    }

    /// The numbers in the config that decide its results, and that no weight's shape shows. A checkpoint of
    /// training records their digest, so they and their order must never change.
    #[cfg(not(target_arch = "wasm32"))]
    fn numbers(&self) -> Vec<f32>;
}
