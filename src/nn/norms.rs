//! The norms. Each starts with weights of one and biases of zero.

use super::Parameters;
use crate::base::{DType, Result};
use crate::tensor::Tensor;

const EPS: f64 = 1e-5;

fn ones(at: &Parameters, len: usize) -> Result<Tensor> {
    at.learn("weight", at.device().ones(&[len]))
}

fn zeros(at: &Parameters, len: usize) -> Result<Tensor> {
    at.learn("bias", at.device().zeros(&[len]))
}

/// Normalises the last axis to a mean of zero and a variance of one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerNorm {
    /// `[width]`.
    pub weight: Tensor,
    /// `[width]`.
    pub bias: Option<Tensor>,
    /// Added to the variance. It starts as 1e-5.
    pub eps: f64,
}

impl LayerNorm {
    /// One with a bias.
    pub fn new(at: &Parameters, width: usize) -> Result<Self> {
        Ok(Self { weight: ones(at, width)?, bias: Some(zeros(at, width)?), eps: EPS })
    }

    /// One without.
    pub fn without_bias(at: &Parameters, width: usize) -> Result<Self> {
        Ok(Self { weight: ones(at, width)?, bias: None, eps: EPS })
    }

    /// See [`Tensor::layer_norm`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.layer_norm(Some(&self.weight), self.bias.as_ref(), self.eps)
    }
}

/// Divides the last axis by its root mean square.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RmsNorm {
    /// `[width]`.
    pub weight: Tensor,
    /// Added to the mean square. It starts as f32's epsilon.
    pub eps: f64,
}

impl RmsNorm {
    /// One for rows of `width`.
    pub fn new(at: &Parameters, width: usize) -> Result<Self> {
        Ok(Self { weight: ones(at, width)?, eps: f32::EPSILON.into() })
    }

    /// See [`Tensor::rms_norm`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.rms_norm(&self.weight, self.eps)
    }
}

/// Normalises groups of the channels of `[batch, channels, …]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupNorm {
    /// `[channels]`.
    pub weight: Tensor,
    /// `[channels]`.
    pub bias: Tensor,
    /// Added to the variance. It starts as 1e-5.
    pub eps: f64,
    groups: usize,
}

impl GroupNorm {
    /// One for so many groups and channels.
    pub fn new(at: &Parameters, groups: usize, channels: usize) -> Result<Self> {
        Ok(Self { weight: ones(at, channels)?, bias: zeros(at, channels)?, eps: EPS, groups })
    }

    /// See [`Tensor::group_norm`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.group_norm(self.groups, Some(&self.weight), Some(&self.bias), self.eps)
    }
}

/// Normalises each channel of `[batch, channels, …]`: in training by the batch's statistics, and otherwise by their
/// running averages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchNorm {
    /// `[channels]`.
    pub weight: Tensor,
    /// `[channels]`.
    pub bias: Tensor,
    /// Added to the variance. It starts as 1e-5.
    pub eps: f64,
    /// The share of each batch in the running averages. It starts as 0.1.
    pub momentum: f64,
    /// The mean and the variance, in f32.
    running: [Tensor; 2],
    batches: Tensor,
    network: Parameters,
}

impl BatchNorm {
    /// One for so many channels.
    pub fn new(at: &Parameters, channels: usize) -> Result<Self> {
        let wide = at.device().with_dtype(DType::F32);
        Ok(Self {
            weight: ones(at, channels)?,
            bias: zeros(at, channels)?,
            running: [
                at.add("running_mean", wide.zeros(&[channels])?)?,
                at.add("running_var", wide.ones(&[channels])?)?,
            ],
            batches: at.add("num_batches_tracked", at.device().integers(&[0], &[])?)?,
            eps: EPS,
            momentum: 0.1,
            network: at.clone(),
        })
    }

    /// See [`Tensor::batch_norm`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let running = Some(self.running.each_ref()).filter(|_| !self.network.is_training());
        let normalized = x.batch_norm(running, Some(&self.weight), Some(&self.bias), self.eps)?;
        if running.is_none() {
            for (average, latest) in self.running.iter().zip([normalized.mean, normalized.variance]) {
                average.copy_from(&average.mul(1.0 - self.momentum)?.add(latest.mul(self.momentum)?)?)?;
            }
            self.batches.copy_from(&self.batches.add(1)?)?;
        }
        Ok(normalized.values)
    }
}
