//! The blocks that pass information between tokens through a state of fixed size.

use super::{LayerState, Linear, Norm, Output, Pass};
use crate::base::{DType, Result};
use crate::ops::{Convolution, DeltaHeads};
use crate::tensor::Tensor;

/// output(convolution(input(norm(x)))), joined to x. A delta rule may follow the convolution.
#[derive(Clone)]
pub(crate) struct Recurrent {
    pub norm: Option<Norm>,
    pub input: Linear,
    pub convolution: Convolution,
    pub delta: Option<DeltaRule>,
    pub output: Output,
}

/// Gated linear attention. A row of the block's input has the queries, keys and values, then a gate for each value, and
/// then two logits for each head.
#[derive(Clone)]
pub(crate) struct DeltaRule {
    pub heads: DeltaHeads,
    /// `[2 · heads]`: the logarithm of each head's rate of decay, and the bias of its time step.
    pub rates: Tensor,
    /// Of each head's result.
    pub norm: Norm,
}

impl Recurrent {
    fn state_len(&self) -> usize {
        self.convolution.state_len() + self.delta.as_ref().map_or(0, |delta| delta.heads.state_len())
    }

    pub(super) fn state(&self) -> LayerState {
        LayerState::Recurrent { len: self.state_len() }
    }

    /// `mixer` is its number in the cache.
    pub(super) fn forward(&self, x: &Tensor, mixer: usize, pass: &mut Pass) -> Result<Tensor> {
        let projected = pass.probe.seen(self.input.after(self.norm.as_ref(), x)?)?;
        let stretches = &pass.batch.stretches()?;
        let states = &match pass.cache {
            Some(cache) => cache.memory_of(mixer).0.clone(),
            None => {
                Tensor::empty("recurrent", x.home(), &[pass.batch.runs.len(), self.state_len()], DType::F32)?
            }
        };
        let mut inner = self.convolution.apply(&projected, stretches, states)?;
        if let Some(DeltaRule { heads, rates, norm }) = &self.delta {
            let results =
                norm.forward(&heads.apply(&inner, &projected, rates, stretches, states)?)?.flatten(1)?;
            inner = projected.narrow(1, heads.width(), results.shape()[1]).swiglu(&results)?;
        }
        pass.probe.see(&inner)?;
        self.output.add_to(x, &inner, pass.probe)
    }

    /// See [`Layer::kept_values`](super::Layer::kept_values).
    pub(super) fn kept_values(&self) -> usize {
        self.input.rows() + self.convolution.channels + self.output.kept_values()
    }
}
