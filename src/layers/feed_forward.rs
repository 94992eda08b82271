//! The feed-forward block, which works on each token by itself.

use super::{Linear, Output, Probe, RmsNorm};
use crate::base::Result;
use crate::ops::{Fusion, Gelu};
use crate::tensor::Tensor;

/// What a feed-forward block does between its two linear layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activation {
    Relu,
    /// Of stacked gate and up projections: silu(gate) · up.
    GatedSilu,
    /// The same with GELU's tanh form.
    GatedGelu,
}

/// x + down(activation(up(norm(x))))
#[derive(Clone)]
pub(crate) struct FeedForward {
    pub norm: RmsNorm,
    pub up: Linear,
    pub activation: Activation,
    pub down: Output,
}

impl FeedForward {
    pub fn forward(&self, x: &Tensor, probe: &mut Probe) -> Result<Tensor> {
        let gated = self.activation == Activation::GatedSilu;
        let up = self.up.forward(x, Fusion { gated, ..self.norm.fused() })?;
        let inner = match self.activation {
            Activation::Relu => up.relu()?,
            Activation::GatedSilu => up,
            Activation::GatedGelu => {
                let half = up.shape()[1] / 2;
                up.narrow(1, 0, half).gelu(Gelu::Tanh)?.mul(up.narrow(1, half, half))?
            }
        };
        probe.see(&inner)?;
        self.down.add_to(x, &inner, probe)
    }
}
