//! The layers that are one frozen matrix, with an adapter beside it if there is one.

use std::sync::Arc;

use super::{Probe, RmsNorm};
use crate::base::{DType, Result};
use crate::ops::{Fusion, Weight};
use crate::tensor::Tensor;

/// A linear layer. Several of a checkpoint's matrices may be stacked in one.
#[derive(Clone)]
pub(crate) struct Linear {
    /// [out, in]
    pub weight: Weight,
    pub bias: Option<Tensor>,
    /// The stacked modules' names in the checkpoint, and their rows.
    pub modules: Arc<[(String, usize)]>,
    /// An adapter's f32 matrices [rank, in] and [out, rank]. They act as if their product were added to the
    /// weight, where 16 bits would round much of it away.
    pub update: Option<[Tensor; 2]>,
}

impl Linear {
    /// `x` is [rows, in], and the result has its type.
    pub fn forward(&self, x: &Tensor, fusion: Fusion) -> Result<Tensor> {
        self.forward_as(x, fusion, x.dtype())
    }

    pub fn forward_as(&self, x: &Tensor, fusion: Fusion, dtype: DType) -> Result<Tensor> {
        let fusion = Fusion { bias: self.bias.as_ref(), ..fusion };
        match &self.update {
            None => x.contiguous()?.project(&self.weight, fusion, dtype),
            Some(update) => x.contiguous()?.project_adapted(&self.weight, update, fusion, dtype),
        }
    }

    /// The length of a result.
    pub fn rows(&self) -> usize {
        self.weight.rows()
    }

    /// The length of an input.
    pub fn width(&self) -> usize {
        self.weight.width()
    }
}

/// The last linear layer of a block, whose result joins the residual stream.
#[derive(Clone)]
pub(crate) struct Output {
    pub linear: Linear,
    /// Some families normalise the result first.
    pub norm: Option<RmsNorm>,
}

impl Output {
    /// `residual` + norm(linear(`x`))
    pub(super) fn add_to(&self, residual: &Tensor, x: &Tensor, probe: &mut Probe) -> Result<Tensor> {
        let sum = match &self.norm {
            None => self.linear.forward(x, Fusion::adding(residual))?,
            Some(norm) => {
                let y = self.linear.forward(x, Fusion::default())?;
                probe.see(&y)?;
                residual.add(norm.forward(&y)?)?
            }
        };
        probe.see(&sum)?;
        Ok(sum)
    }
}

impl From<Linear> for Output {
    fn from(linear: Linear) -> Self {
        Self { linear, norm: None }
    }
}

/// A table of vectors. It is stored and adapted as a linear layer is, and a tied model's output layer shares it.
#[derive(Clone)]
pub(crate) struct Embedding {
    pub table: Linear,
}

impl Embedding {
    /// The rows that `ids` name, rounded to `dtype`.
    pub fn forward(&self, ids: &Tensor, dtype: DType) -> Result<Tensor> {
        let Linear { weight, update, .. } = &self.table;
        let Some([down, up]) = update else { return weight.look_up(ids, dtype) };
        weight.look_up(ids, DType::F32)?.add(up.embedding(ids)?.matmul(down)?)?.to(dtype)
    }
}
