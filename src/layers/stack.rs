//! The layers of an encoder or of a decoder, and the norm after them.

use super::{Cache, Layer, Mixer, Norm, Pass, SequenceId};
use crate::base::Result;
use crate::device::Device;
use crate::tensor::Tensor;

#[derive(Clone)]
pub(crate) struct Stack {
    pub layers: Vec<Layer>,
    /// It is left to whatever takes the result, since a linear layer can fuse it.
    pub norm: Option<Norm>,
    /// The length of a token's vector.
    pub hidden: usize,
    /// The most values that one token has in any activation.
    pub widest: usize,
    /// See [`Cache::announce`].
    pub long_from: Option<usize>,
}

impl Stack {
    pub fn new(mut layers: Vec<Layer>, norm: Option<Norm>, hidden: usize) -> Self {
        let widest =
            layers.iter_mut().flat_map(Layer::linears).map(|linear| linear.rows()).fold(hidden, usize::max);
        Self { layers, norm, hidden, widest, long_from: None }
    }

    /// Runs the embeddings `x` of a batch through every layer. Those that have an input of their own find it in
    /// `per_layer`, which is `[rows, layers, width]`.
    pub fn forward(&self, mut x: Tensor, per_layer: Option<&Tensor>, mut pass: Pass) -> Result<Tensor> {
        let mut mixers = 0;
        for (i, layer) in self.layers.iter().enumerate() {
            let embedded = per_layer.map(|all| all.narrow(1, i, 1).squeeze(1)).transpose()?;
            let run = if i < pass.batch.recomputed_layers { Layer::recomputed } else { Layer::forward };
            x = run(layer, &x, embedded.as_ref(), mixers, &mut pass)?;
            mixers += layer.mixers.len();
        }
        Ok(x)
    }

    /// The result of [`forward`](Self::forward), after the norm.
    pub fn finish(&self, hidden: Tensor) -> Result<Tensor> {
        self.norm.as_ref().map_or_else(|| Ok(hidden.clone()), |norm| norm.forward(&hidden))
    }

    /// How many rows can run at once, if no activation may be larger than `max_tensor_bytes`.
    pub fn most_rows(&self, max_tensor_bytes: u64) -> usize {
        (max_tensor_bytes / (4 * self.widest as u64)).clamp(1, 1 << 16) as usize
    }

    /// An empty cache for it, in the type of `device`.
    pub fn cache(&self, device: &Device) -> Cache {
        Cache::new(device, self.mixers().map(Mixer::state), self.long_from)
    }

    /// Has every cross-attention keep, for `sequence`, what it needs of the last hidden states of `encoder`.
    pub fn remember(
        &self,
        encoded: &Tensor,
        encoder: &Self,
        cache: &mut Cache,
        sequence: SequenceId,
    ) -> Result<()> {
        for (number, mixer) in self.mixers().enumerate() {
            if let Mixer::CrossAttention(block) = mixer {
                block.remember(encoded, encoder.norm.as_ref(), (cache, number), sequence)?;
            }
        }
        Ok(())
    }

    fn mixers(&self) -> impl Iterator<Item = &Mixer> {
        self.layers.iter().flat_map(|layer| &layer.mixers)
    }
}
