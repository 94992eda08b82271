//! A layer, which is a mixer and a feed-forward block, and a stack of layers.

use super::{
    Activation, Batch, Cache, CrossAttention, FeedForward, LayerState, Linear, Positions, Probe, RmsNorm,
    SelfAttention, SequenceId,
};
use crate::base::Result;
use crate::tensor::{Tensor, checkpoint};

/// A block that passes information between tokens.
#[derive(Clone)]
pub(crate) enum Mixer {
    SelfAttention(SelfAttention),
    CrossAttention(CrossAttention),
}

#[derive(Clone)]
pub(crate) struct Layer {
    /// Its name in the checkpoint.
    pub name: String,
    /// One, and in the decoder of an encoder-decoder a second.
    pub mixers: Vec<Mixer>,
    pub feed_forward: FeedForward,
}

impl Layer {
    /// `cache` comes with the number of this layer's first mixer in it.
    fn forward(
        &self,
        x: &Tensor,
        batch: &Batch,
        positions: &Positions,
        cache: Option<(&Cache, usize)>,
        probe: &mut Probe,
    ) -> Result<Tensor> {
        probe.enter(&self.name);
        let mut x = x.clone();
        for (i, mixer) in self.mixers.iter().enumerate() {
            let cache = cache.map(|(cache, first)| (cache, first + i));
            x = match mixer {
                Mixer::SelfAttention(block) => block.forward(&x, batch, positions, cache, probe)?,
                Mixer::CrossAttention(block) => {
                    block.forward(&x, batch, cache.expect("an encoder's result is in a cache"), probe)?
                }
            };
        }
        self.feed_forward.forward(&x, probe)
    }

    /// As `forward` on whole texts, keeping only `x` for the backward pass.
    fn recomputed(mut self, x: &Tensor, batch: &Batch, positions: &Positions) -> Result<Tensor> {
        let updates: Vec<_> = self.updates().map(|update| update.clone()).collect();
        let inputs: Vec<_> = [x].into_iter().chain(&updates).collect();
        let batch = batch.clone();
        let positions = positions.clone();
        checkpoint(&inputs, move |inputs| {
            let mut layer = self.clone();
            for (update, input) in layer.updates().zip(&inputs[1..]) {
                *update = input.clone();
            }
            layer.forward(&inputs[0], &batch, &positions, None, &mut Probe::default())
        })
    }

    /// Its linear layers, in the order that they run. Training checkpoints depend on that order.
    pub fn linears(&mut self) -> Vec<&mut Linear> {
        let mut linears = Vec::new();
        for mixer in &mut self.mixers {
            match mixer {
                Mixer::SelfAttention(block) => linears.extend([&mut block.qkv, &mut block.output.linear]),
                Mixer::CrossAttention(block) => {
                    linears.extend([&mut block.query, &mut block.key_value, &mut block.output.linear]);
                }
            }
        }
        linears.extend([&mut self.feed_forward.up, &mut self.feed_forward.down.linear]);
        linears
    }

    fn updates(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.linears().into_iter().flat_map(|linear| linear.update.iter_mut().flatten())
    }

    /// The values that it keeps of one token for the backward pass: the input and result of each norm, the
    /// projections that attention and the activation take, and their results.
    pub fn kept_values(&self) -> usize {
        let FeedForward { up, down, activation, .. } = &self.feed_forward;
        let norm_values = |has_output_norm: bool| (2 + usize::from(has_output_norm)) * up.width();
        let copies = if *activation == Activation::GatedGelu { 2 } else { 1 };
        let mut values = norm_values(down.norm.is_some()) + up.rows() + copies * down.linear.width();
        for mixer in &self.mixers {
            let (projected, output) = match mixer {
                Mixer::SelfAttention(block) => {
                    ((1 + usize::from(block.head_norms.is_some())) * block.qkv.rows(), &block.output)
                }
                Mixer::CrossAttention(block) => (block.query.rows(), &block.output),
            };
            values += norm_values(output.norm.is_some()) + projected + output.linear.width();
        }
        values
    }
}

/// The layers of an encoder or of a decoder, and the norm after them.
#[derive(Clone)]
pub(crate) struct Stack {
    pub layers: Vec<Layer>,
    /// It is left to whatever takes the result, since a linear layer can fuse it.
    pub norm: RmsNorm,
}

impl Stack {
    /// Runs the embeddings `x` of a batch through every layer.
    pub fn forward(
        &self,
        mut x: Tensor,
        batch: &Batch,
        positions: &Positions,
        cache: Option<&Cache>,
        probe: &mut Probe,
    ) -> Result<Tensor> {
        let mut mixers = 0;
        for (i, layer) in self.layers.iter().enumerate() {
            x = if i < batch.recomputed_layers {
                layer.clone().recomputed(&x, batch, positions)?
            } else {
                layer.forward(&x, batch, positions, cache.map(|cache| (cache, mixers)), probe)?
            };
            mixers += layer.mixers.len();
        }
        Ok(x)
    }

    /// How many rows can run at once, if no activation may be larger than `max_tensor_bytes`.
    pub fn most_rows(&self, max_tensor_bytes: u64) -> usize {
        let widest = self.layers[0].clone().linears().iter().map(|linear| linear.rows()).max().unwrap_or(1);
        (max_tensor_bytes / (4 * widest as u64)).clamp(1, 1 << 16) as usize
    }

    /// What each mixer keeps in a cache.
    pub fn states(&self) -> Vec<LayerState> {
        let state = |mixer: &Mixer| match mixer {
            Mixer::SelfAttention(block) => block.state(),
            Mixer::CrossAttention(_) => LayerState::Own,
        };
        self.mixers().map(state).collect()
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
                block.remember(encoded, &encoder.norm, (cache, number), sequence)?;
            }
        }
        Ok(())
    }

    fn mixers(&self) -> impl Iterator<Item = &Mixer> {
        self.layers.iter().flat_map(|layer| &layer.mixers)
    }
}
