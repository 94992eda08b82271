//! A frozen matrix of a model. Only the matrix products and the lookup of rows know how it is stored.

use crate::base::{DType, Result};
use crate::device::Device;
use crate::tensor::Tensor;

/// A matrix `[rows, width]`.
#[derive(Clone)]
pub(crate) enum Weight {
    /// Plain values, in blocks of rows that each fit one binding.
    Dense(Vec<Tensor>),
}

impl Weight {
    pub fn rows(&self) -> usize {
        let Self::Dense(blocks) = self;
        blocks.iter().map(|block| block.shape()[0]).sum()
    }

    pub fn width(&self) -> usize {
        let Self::Dense(blocks) = self;
        blocks[0].shape()[1]
    }

    pub fn device(&self) -> &Device {
        let Self::Dense(blocks) = self;
        blocks[0].home()
    }

    /// The rows that `ids` name, rounded to `dtype`.
    pub fn look_up(&self, ids: &Tensor, dtype: DType) -> Result<Tensor> {
        let Self::Dense(blocks) = self;
        Tensor::embedding_in(blocks, ids, dtype)
    }
}
