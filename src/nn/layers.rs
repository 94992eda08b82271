//! Linear layers, embeddings, convolutions and dropout.

use super::Parameters;
use crate::base::{Error, Result};
use crate::ops::{Conv1dOptions, Conv2dOptions};
use crate::tensor::{Tensor, is_replaying};

/// Values within ±1 / √(the inputs of one output), for a layer whose weight has the shape `weight`.
fn uniform(at: &Parameters, shape: &[usize], weight: &[usize]) -> Result<Tensor> {
    let bound = weight[1..].iter().map(|&len| len as f64).product::<f64>().max(1.0).sqrt().recip();
    at.device().uniform(shape, -bound, bound, at.next_seed())
}

fn bias_for(at: &Parameters, weight: &Tensor) -> Result<Tensor> {
    at.learn("bias", uniform(at, &weight.shape()[..1], weight.shape()))
}

fn filters(at: &Parameters, [inputs, outputs]: [usize; 2], size: &[usize], groups: usize) -> Result<Tensor> {
    if groups == 0 || inputs % groups != 0 || outputs % groups != 0 {
        return Err(Error::argument("conv", format!("`groups` that divide {inputs} and {outputs}"), groups));
    }
    let shape = [&[outputs, inputs / groups], size].concat();
    at.learn("weight", uniform(at, &shape, &shape))
}

/// x · weightᵀ + bias.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Tensor,
    /// `[outputs]`.
    pub bias: Option<Tensor>,
}

impl Linear {
    /// One with a bias.
    pub fn new(at: &Parameters, inputs: usize, outputs: usize) -> Result<Self> {
        let Self { weight, .. } = Self::without_bias(at, inputs, outputs)?;
        Ok(Self { bias: Some(bias_for(at, &weight)?), weight })
    }

    /// One without.
    pub fn without_bias(at: &Parameters, inputs: usize, outputs: usize) -> Result<Self> {
        let shape = [outputs, inputs];
        Ok(Self { weight: at.learn("weight", uniform(at, &shape, &shape))?, bias: None })
    }

    /// One without a bias that shares another layer's weight, as an output layer may share the embedding's.
    pub fn tied(at: &Parameters, weight: &Tensor) -> Result<Self> {
        Ok(Self { weight: at.add("weight", weight.clone())?, bias: None })
    }

    /// From `[…, inputs]` to `[…, outputs]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight, self.bias.as_ref())
    }
}

/// A table with a vector for each id.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embedding {
    /// `[count, width]`.
    pub weight: Tensor,
}

impl Embedding {
    /// One of standard normal values.
    pub fn new(at: &Parameters, count: usize, width: usize) -> Result<Self> {
        Ok(Self {
            weight: at.learn("weight", at.device().normal(&[count, width], 0.0, 1.0, at.next_seed()))?,
        })
    }

    /// From ids `[…]` to `[…, width]`.
    pub fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.weight.embedding(ids)
    }
}

/// A convolution of `[batch, channels, length]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conv1d {
    /// `[outputs, inputs / groups, length]`.
    pub weight: Tensor,
    /// `[outputs]`.
    pub bias: Option<Tensor>,
    options: Conv1dOptions,
}

impl Conv1d {
    /// One with a bias.
    pub fn new(
        at: &Parameters,
        inputs: usize,
        outputs: usize,
        kernel_size: usize,
        options: Conv1dOptions,
    ) -> Result<Self> {
        let layer = Self::without_bias(at, inputs, outputs, kernel_size, options)?;
        Ok(Self { bias: Some(bias_for(at, &layer.weight)?), ..layer })
    }

    /// One without.
    pub fn without_bias(
        at: &Parameters,
        inputs: usize,
        outputs: usize,
        kernel_size: usize,
        options: Conv1dOptions,
    ) -> Result<Self> {
        Ok(Self {
            weight: filters(at, [inputs, outputs], &[kernel_size], options.groups)?,
            bias: None,
            options,
        })
    }

    /// See [`Tensor::conv1d`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.conv1d(&self.weight, self.bias.as_ref(), &self.options)
    }
}

/// A convolution of `[batch, channels, height, width]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conv2d {
    /// `[outputs, inputs / groups, height, width]`.
    pub weight: Tensor,
    /// `[outputs]`.
    pub bias: Option<Tensor>,
    options: Conv2dOptions,
}

impl Conv2d {
    /// One with a bias.
    pub fn new(
        at: &Parameters,
        inputs: usize,
        outputs: usize,
        kernel_size: [usize; 2],
        options: Conv2dOptions,
    ) -> Result<Self> {
        let layer = Self::without_bias(at, inputs, outputs, kernel_size, options)?;
        Ok(Self { bias: Some(bias_for(at, &layer.weight)?), ..layer })
    }

    /// One without.
    pub fn without_bias(
        at: &Parameters,
        inputs: usize,
        outputs: usize,
        kernel_size: [usize; 2],
        options: Conv2dOptions,
    ) -> Result<Self> {
        Ok(Self {
            weight: filters(at, [inputs, outputs], &kernel_size, options.groups)?,
            bias: None,
            options,
        })
    }

    /// See [`Tensor::conv2d`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.conv2d(&self.weight, self.bias.as_ref(), &self.options)
    }
}

/// In training, zeroes values at random and scales the rest up.
#[derive(Clone, Debug)]
pub struct Dropout {
    p: f64,
    network: Parameters,
}

impl Dropout {
    /// One that drops each value with the probability `p`.
    pub fn new(at: &Parameters, p: f64) -> Self {
        Self { p, network: at.clone() }
    }

    /// Each call drops other values, so it may not run inside a [`checkpoint`](crate::checkpoint).
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        if !self.network.is_training() || self.p == 0.0 {
            return Ok(x.clone());
        }
        if is_replaying() {
            let expected = "`Tensor::dropout` with a fixed seed inside a checkpoint";
            return Err(Error::argument("dropout", expected, "the layer, which would drop other values now"));
        }
        x.dropout(self.p, self.network.next_seed())
    }
}
