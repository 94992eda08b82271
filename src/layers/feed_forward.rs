//! The blocks that work on each token by itself.

use super::{Linear, Norm, Output, Probe};
use crate::base::{DType, Result};
use crate::ops::{Experts, Fusion, Gelu};
use crate::tensor::Tensor;

/// What a feed-forward block does between its two linear layers. A gated one takes stacked gate and up projections,
/// and gives function(gate) · up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activation {
    Relu,
    GatedSilu,
    GatedGelu(Gelu),
    Gelu(Gelu),
}

impl Activation {
    pub fn is_gated(self) -> bool {
        matches!(self, Self::GatedSilu | Self::GatedGelu(_))
    }

    /// Stands for it in a training checkpoint's digest, so these never change.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn number(self) -> f32 {
        match self {
            Self::Relu => 0.0,
            Self::GatedSilu => 1.0,
            Self::GatedGelu(Gelu::Tanh) => 2.0,
            Self::GatedGelu(Gelu::None) => 3.0,
            Self::Gelu(Gelu::Tanh) => 4.0,
            Self::Gelu(Gelu::None) => 5.0,
        }
    }
}

#[derive(Clone)]
pub(crate) enum FeedForward {
    Dense(Dense),
    Mixture(Mixture),
}

/// down(activation(up(norm(x)))), joined to x.
#[derive(Clone)]
pub(crate) struct Dense {
    pub norm: Option<Norm>,
    pub up: Linear,
    pub activation: Activation,
    pub down: Output,
}

impl Dense {
    pub(super) fn forward(&self, x: &Tensor, probe: &mut Probe) -> Result<Tensor> {
        let gated = self.activation == Activation::GatedSilu;
        let up = self.up.forward_normed(
            x,
            self.norm.as_ref(),
            Fusion { gated, ..Fusion::default() },
            x.dtype(),
        )?;
        let inner = match self.activation {
            Activation::Relu => up.relu()?,
            Activation::Gelu(form) => up.gelu(form)?,
            Activation::GatedSilu => up,
            Activation::GatedGelu(form) => {
                let half = up.shape()[1] / 2;
                up.narrow(1, 0, half).gelu(form)?.mul(up.narrow(1, half, half))?
            }
        };
        probe.see(&inner)?;
        self.down.add_to(x, &inner, probe)
    }

    /// See [`Layer::kept_values`](super::Layer::kept_values).
    pub(super) fn kept_values(&self) -> usize {
        let is_apart = matches!(self.activation, Activation::GatedGelu(_));
        self.up.rows() + usize::from(is_apart) * self.down.linear.width() + self.down.kept_values()
    }
}

/// x plus a weighted sum of what its likeliest experts make of norm(x).
#[derive(Clone)]
pub(crate) struct Mixture {
    pub norm: Norm,
    pub router: Linear,
    pub experts: Experts,
    pub chosen: usize,
    /// Whether the chosen experts' weights add up to one, or all the experts' do.
    pub renormalizes: bool,
}

impl Mixture {
    pub(super) fn forward(&self, x: &Tensor, probe: &mut Probe) -> Result<Tensor> {
        let normed = self.norm.forward(x)?;
        let logits = self.router.forward_normed(&normed, None, Fusion::default(), DType::F32)?;
        let best = logits.topk(self.chosen, 1)?;
        let weights = if self.renormalizes {
            best.values.softmax(1)?
        } else {
            logits.softmax(1)?.gather(1, &best.indices)?
        };
        let results = probe.seen(self.experts.apply(&normed, &best.indices)?)?;
        let mixed = weights.unsqueeze(1)?.matmul(&results)?.squeeze(1)?;
        probe.seen(x.add(mixed)?.to(x.dtype())?)
    }

    /// See [`Layer::kept_values`](super::Layer::kept_values). Half of a tile's rows may be padding.
    pub(super) fn kept_values(&self) -> usize {
        let [hidden, inner] = [self.experts.up.width(), self.experts.down.width()];
        2 * hidden + self.chosen * (hidden + 4 * inner)
    }
}

/// output(gelu(gate(x)) · this layer's own embedding of the token), joined to x.
#[derive(Clone)]
pub(crate) struct PerLayerInput {
    pub gate: Linear,
    pub form: Gelu,
    pub output: Output,
}

impl PerLayerInput {
    pub(super) fn forward(&self, x: &Tensor, embedded: &Tensor, probe: &mut Probe) -> Result<Tensor> {
        let inner = probe.seen(self.gate.after(None, x)?.gelu(self.form)?.mul(embedded)?)?;
        self.output.add_to(x, &inner, probe)
    }
}
