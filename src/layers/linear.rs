//! A frozen linear layer, with an adapter beside it if there is one.

use std::sync::Arc;

use crate::base::{DType, Result};
use crate::ops::Fusion;
use crate::tensor::Tensor;

/// A linear layer or an embedding table. Several of a checkpoint's matrices may be stacked in one.
#[derive(Clone)]
pub(crate) struct Linear {
    /// The weight [out, in], in blocks of rows that each fit one binding.
    pub blocks: Vec<Tensor>,
    pub bias: Option<Tensor>,
    /// The stacked modules' names in the checkpoint, and their rows.
    pub modules: Arc<[(String, usize)]>,
    /// An adapter's f32 matrices [rank, in] and [out, rank]. They act as if their product were added to the
    /// weight, where 16 bits would round much of it away.
    pub update: Option<[Tensor; 2]>,
}

impl Linear {
    /// `x` is [tokens, in], and the result has its type.
    pub fn forward(&self, x: &Tensor, fusion: Fusion) -> Result<Tensor> {
        self.forward_as(x, fusion, x.dtype())
    }

    pub fn forward_as(&self, x: &Tensor, fusion: Fusion, dtype: DType) -> Result<Tensor> {
        let (x, bias) = (x.contiguous()?, self.bias.as_ref());
        let Some([down, up]) = &self.update else {
            return x.project(&self.blocks, Fusion { bias, ..fusion }, dtype);
        };
        // The update joins as a residual, which a fused gate would come before.
        debug_assert!(!fusion.gated || fusion.residual.is_none());
        let x = fusion.norm.map_or(Ok(x.clone()), |(weight, eps)| x.rms_norm_as(weight, eps, x.dtype()))?;
        let update = x.project_low_rank(down, up, fusion.residual)?;
        let y = x.project(&self.blocks, Fusion { bias, ..Fusion::adding(&update) }, dtype)?;
        if fusion.gated { y.swiglu_halves() } else { Ok(y) }
    }

    /// The length of a result.
    pub fn rows(&self) -> usize {
        self.modules.iter().map(|module| module.1).sum()
    }

    /// The length of an input.
    pub fn width(&self) -> usize {
        self.blocks[0].shape()[1]
    }

    /// The rows that `ids` name, rounded to `dtype`.
    pub fn look_up(&self, ids: &Tensor, dtype: DType) -> Result<Tensor> {
        let Some([down, up]) = &self.update else { return Tensor::embedding_in(&self.blocks, ids, dtype) };
        let rows = Tensor::embedding_in(&self.blocks, ids, DType::F32)?;
        rows.add(up.embedding(ids)?.matmul(down)?)?.to(dtype)
    }
}
