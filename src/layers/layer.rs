//! A layer, which is a mixer and a feed-forward block.

use std::collections::BTreeMap;

use super::{
    Batch, Cache, CrossAttention, FeedForward, Keys, LayerState, Linear, Norm, PerLayerInput, Positions,
    Probe, Recurrent, SelfAttention,
};
use crate::base::Result;
use crate::tensor::{Tensor, checkpoint};

/// What the layers share while one batch passes through them.
pub(crate) struct Pass<'a> {
    pub batch: &'a Batch,
    pub positions: Positions,
    /// Without one, the batch has whole texts.
    pub cache: Option<&'a Cache>,
    pub probe: &'a mut Probe,
    /// Of whole texts: the turned queries, keys and values of each mixer that lends them, by its number.
    pub(super) lent: BTreeMap<usize, Tensor>,
}

impl<'a> Pass<'a> {
    pub fn new(
        batch: &'a Batch,
        positions: Positions,
        cache: Option<&'a Cache>,
        probe: &'a mut Probe,
    ) -> Self {
        Self { batch, positions, cache, probe, lent: BTreeMap::new() }
    }
}

/// A block that passes information between tokens.
#[derive(Clone)]
pub(crate) enum Mixer {
    SelfAttention(SelfAttention),
    CrossAttention(CrossAttention),
    Recurrent(Recurrent),
}

impl Mixer {
    pub(super) fn state(&self) -> LayerState {
        match self {
            Self::SelfAttention(block) => block.state(),
            Self::CrossAttention(_) => LayerState::Nothing,
            Self::Recurrent(block) => block.state(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Layer {
    /// Its name in the checkpoint.
    pub name: String,
    /// One, and in the decoder of an encoder-decoder a second.
    pub mixers: Vec<Mixer>,
    pub feed_forward: FeedForward,
    pub per_layer_input: Option<PerLayerInput>,
    /// `[1]`, which multiplies its result.
    pub scale: Option<Tensor>,
}

impl Layer {
    pub fn new(name: String, mixers: Vec<Mixer>, feed_forward: FeedForward) -> Self {
        Self { name, mixers, feed_forward, per_layer_input: None, scale: None }
    }

    /// `embedded` is for its [`PerLayerInput`], and `first_mixer` is that one's number among all.
    pub(super) fn forward(
        &self,
        x: &Tensor,
        embedded: Option<&Tensor>,
        first_mixer: usize,
        pass: &mut Pass,
    ) -> Result<Tensor> {
        pass.probe.enter(&self.name);
        let mut x = x.clone();
        for (number, mixer) in (first_mixer..).zip(&self.mixers) {
            x = match mixer {
                Mixer::SelfAttention(block) => block.forward(&x, number, pass)?,
                Mixer::CrossAttention(block) => block.forward(&x, number, pass)?,
                Mixer::Recurrent(block) => block.forward(&x, number, pass)?,
            };
        }
        x = match &self.feed_forward {
            FeedForward::Dense(block) => block.forward(&x, pass.probe)?,
            FeedForward::Mixture(block) => block.forward(&x, pass.probe)?,
        };
        if let Some((block, embedded)) = self.per_layer_input.as_ref().zip(embedded) {
            x = block.forward(&x, embedded, pass.probe)?;
        }
        match &self.scale {
            Some(scale) => pass.probe.seen(x.mul(scale)?.to(x.dtype())?),
            None => Ok(x),
        }
    }

    /// As `forward` on whole texts, keeping only its inputs for the backward pass. A layer that lends its keys has a
    /// second result, and so keeps all.
    pub(super) fn recomputed(
        &self,
        x: &Tensor,
        embedded: Option<&Tensor>,
        first_mixer: usize,
        pass: &mut Pass,
    ) -> Result<Tensor> {
        let lender = match &self.mixers[0] {
            Mixer::SelfAttention(SelfAttention { keys: Keys::Lent, .. }) => {
                return self.forward(x, embedded, first_mixer, pass);
            }
            Mixer::SelfAttention(SelfAttention { keys: Keys::Borrowed(lender), .. }) => Some(*lender),
            _ => None,
        };
        let mut layer = self.clone();
        let mut inputs = vec![x.clone()];
        inputs.extend(layer.updates().map(|update| update.clone()));
        inputs.extend(lender.map(|lender| pass.lent[&lender].clone()));
        inputs.extend(embedded.cloned());
        let batch = pass.batch.clone();
        let positions = pass.positions.clone();
        checkpoint(&inputs.iter().collect::<Vec<_>>(), move |inputs| {
            let mut layer = layer.clone();
            let mut rest = inputs[1..].iter();
            for (update, input) in layer.updates().zip(&mut rest) {
                *update = input.clone();
            }
            let probe = &mut Probe::default();
            let mut pass = Pass::new(&batch, positions.clone(), None, probe);
            pass.lent.extend(lender.into_iter().zip(rest.by_ref().cloned()));
            layer.forward(&inputs[0], rest.next(), first_mixer, &mut pass)
        })
    }

    /// The linear layers that an adapter may change, in the order that they run. Training checkpoints depend on that
    /// order.
    pub fn linears(&mut self) -> Vec<&mut Linear> {
        let mut linears = Vec::new();
        for mixer in &mut self.mixers {
            match mixer {
                Mixer::SelfAttention(block) => linears.extend([&mut block.qkv, &mut block.output.linear]),
                Mixer::CrossAttention(block) => {
                    linears.extend([&mut block.query, &mut block.key_value, &mut block.output.linear]);
                }
                Mixer::Recurrent(block) => linears.extend([&mut block.input, &mut block.output.linear]),
            }
        }
        if let FeedForward::Dense(block) = &mut self.feed_forward {
            linears.extend([&mut block.up, &mut block.down.linear]);
        }
        if let Some(block) = &mut self.per_layer_input {
            linears.extend([&mut block.gate, &mut block.output.linear]);
        }
        linears
    }

    /// The norms of the residual stream, and of what joins it.
    pub fn norms(&mut self) -> Vec<&mut Norm> {
        let mut norms = Vec::new();
        for mixer in &mut self.mixers {
            norms.extend(match mixer {
                Mixer::SelfAttention(block) => [block.norm.as_mut(), block.output.norm()],
                Mixer::CrossAttention(block) => [Some(&mut block.norm), block.output.norm()],
                Mixer::Recurrent(block) => [block.norm.as_mut(), block.output.norm()],
            });
        }
        norms.extend(match &mut self.feed_forward {
            FeedForward::Dense(block) => [block.norm.as_mut(), block.down.norm()],
            FeedForward::Mixture(block) => [Some(&mut block.norm), None],
        });
        norms.push(self.per_layer_input.as_mut().and_then(|block| block.output.norm()));
        norms.into_iter().flatten().collect()
    }

    fn updates(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.linears().into_iter().flat_map(|linear| linear.update.iter_mut().flatten())
    }

    /// The values that it keeps of one token for the backward pass: the input and result of each norm, the
    /// projections that attention and the activation take, and their results.
    pub fn kept_values(&self) -> usize {
        let of_mixer = |mixer: &Mixer| match mixer {
            Mixer::SelfAttention(block) => block.kept_values(),
            Mixer::CrossAttention(block) => block.query.rows() + block.output.kept_values(),
            Mixer::Recurrent(block) => block.kept_values(),
        };
        let of_feed_forward = match &self.feed_forward {
            FeedForward::Dense(block) => block.kept_values(),
            FeedForward::Mixture(block) => block.kept_values(),
        };
        let of_input = self.per_layer_input.as_ref().map_or(0, |block| block.output.kept_values());
        self.mixers.iter().map(of_mixer).sum::<usize>() + of_feed_forward + of_input
    }

    /// Whether gradients can pass through it.
    pub fn has_gradient(&self) -> bool {
        !self.mixers.iter().any(|mixer| matches!(mixer, Mixer::Recurrent(Recurrent { delta: Some(_), .. })))
    }
}
