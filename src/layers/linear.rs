//! The layers that are one frozen matrix, with an adapter beside it if there is one.

use std::sync::Arc;

use super::{Norm, Probe};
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

    /// The same, of `x` after `norm`. An RMS norm is fused.
    pub fn forward_normed(
        &self,
        x: &Tensor,
        norm: Option<&Norm>,
        fusion: Fusion,
        dtype: DType,
    ) -> Result<Tensor> {
        match norm {
            Some(norm) if norm.centers => self.forward_as(&norm.forward(x)?, fusion, dtype),
            _ => self.forward_as(
                x,
                Fusion { norm: norm.map(|norm| (&norm.weight, norm.eps)), ..fusion },
                dtype,
            ),
        }
    }

    /// The first linear layer of a block, whose result has the type of `x`.
    pub fn after(&self, norm: Option<&Norm>, x: &Tensor) -> Result<Tensor> {
        self.forward_normed(x, norm, Fusion::default(), x.dtype())
    }

    fn forward_as(&self, x: &Tensor, fusion: Fusion, dtype: DType) -> Result<Tensor> {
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

/// How a block's result `y` joins the residual stream `x`.
#[derive(Clone)]
pub(crate) enum Joining {
    /// x + y
    Sum,
    /// x + factor · y
    Scaled(f64),
    /// x + norm(y)
    NormedResult(Norm),
    /// norm(x + y)
    NormedSum(Norm),
}

/// The last linear layer of a block.
#[derive(Clone)]
pub(crate) struct Output {
    pub linear: Linear,
    pub joining: Joining,
}

impl Output {
    /// Joins linear(`x`) to `residual`.
    pub(super) fn add_to(&self, residual: &Tensor, x: &Tensor, probe: &mut Probe) -> Result<Tensor> {
        let linear = |fusion| self.linear.forward_as(x, fusion, residual.dtype());
        let sum = match &self.joining {
            Joining::Sum | Joining::NormedSum(_) => linear(Fusion::adding(residual))?,
            Joining::Scaled(factor) => residual.add(probe.seen(linear(Fusion::default())?)?.mul(*factor)?)?,
            Joining::NormedResult(norm) => {
                residual.add(norm.forward(&probe.seen(linear(Fusion::default())?)?)?)?
            }
        };
        probe.see(&sum)?;
        if let Joining::NormedSum(norm) = &self.joining { norm.forward(&sum) } else { Ok(sum) }
    }

    pub(super) fn norm(&mut self) -> Option<&mut Norm> {
        match &mut self.joining {
            Joining::NormedResult(norm) | Joining::NormedSum(norm) => Some(norm),
            Joining::Sum | Joining::Scaled(_) => None,
        }
    }

    /// The values that the block around it keeps of one token for the backward pass: the input and the result of each
    /// norm, and this layer's input.
    pub(super) fn kept_values(&self) -> usize {
        (2 + usize::from(matches!(self.joining, Joining::NormedResult(_)))) * self.linear.rows()
            + self.linear.width()
    }
}

impl From<Linear> for Output {
    fn from(linear: Linear) -> Self {
        Self { linear, joining: Joining::Sum }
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
