//! A model's normalisation layers.

use std::sync::Arc;

use crate::base::Result;
use crate::tensor::Tensor;

#[derive(Clone)]
pub(crate) struct Norm {
    /// The weight's name in the checkpoint.
    pub name: Arc<str>,
    pub weight: Tensor,
    pub eps: f64,
    /// Whether it subtracts the mean, as a layer norm does and an RMS norm does not. Only then may it have a bias.
    pub centers: bool,
    pub bias: Option<Tensor>,
}

impl Norm {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self.centers {
            true => x.layer_norm_as(Some(&self.weight), self.bias.as_ref(), self.eps, x.dtype()),
            false => x.rms_norm_as(&self.weight, self.eps, x.dtype()),
        }
    }
}
