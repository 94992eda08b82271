//! A model's normalisation layers.

use std::sync::Arc;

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
