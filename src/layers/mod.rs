//! The frozen layers that models are built from, and the adapters that train beside them.

mod attention;
mod linear;
mod lora;

use std::sync::Arc;

pub(crate) use attention::TextAttention;
pub(crate) use linear::Linear;
pub(crate) use lora::{Factors, Lora};

use crate::base::Result;
use crate::ops::Fusion;
use crate::tensor::Tensor;

#[derive(Clone)]
pub(crate) struct RmsNorm {
    /// The weight's name in the checkpoint.
    pub name: Arc<str>,
    pub weight: Tensor,
    pub eps: f64,
}

impl RmsNorm {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.rms_norm_as(&self.weight, self.eps, x.dtype())
    }

    /// This norm, as the first step of the linear layer after it.
    pub fn fused(&self) -> Fusion<'_> {
        Fusion { norm: Some((&self.weight, self.eps)), ..Fusion::default() }
    }
}

/// What a feed-forward block does between its two linear layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activation {
    Relu,
    /// Of stacked gate and up projections: silu(gate) · up.
    GatedSilu,
    /// The same with GELU's tanh form.
    GatedGelu,
}

impl Activation {
    /// The activation of `linear` of `norm` of `x`.
    pub fn forward(self, x: &Tensor, norm: &RmsNorm, linear: &Linear) -> Result<Tensor> {
        let y = linear.forward(x, Fusion { gated: self == Self::GatedSilu, ..norm.fused() })?;
        match self {
            Self::Relu => y.relu(),
            Self::GatedSilu => Ok(y),
            Self::GatedGelu => {
                let half = y.shape()[1] / 2;
                y.narrow(1, 0, half).gelu(crate::ops::Gelu::Tanh)?.mul(y.narrow(1, half, half))
            }
        }
    }
}
