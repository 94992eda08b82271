//! Softmax and the losses that are built on it.

use super::map::map;
use super::reduce::Reduction;
use crate::base::layout::resolve_axis;
use crate::base::{DType, Result};
use crate::kernels::{Call, CombineOp, Gather, MapOp, ReduceOp, RowOp};
use crate::tensor::Tensor;

/// A tensor with the maximum along an axis and Σ exp(x − maximum), both in f32.
struct Normalizer {
    op: &'static str,
    x: Tensor,
    peak: Tensor,
    total: Tensor,
}

impl Normalizer {
    fn new(op: &'static str, x: &Tensor, axis: usize) -> Result<Self> {
        x.expect_float(op)?;
        let x = x.compact(op)?;
        let function = if x.shape()[axis] == 0 { ReduceOp::Sum } else { ReduceOp::Max };
        let peak = Reduction::new(op, function, Some(axis)).values(&x)?;
        let total = Reduction { center: Some(&peak), ..Reduction::new(op, ReduceOp::SumExp, Some(axis)) }
            .values(&x)?;
        Ok(Self { op, x, peak, total })
    }

    /// `function` of values from along the axis.
    fn apply(&self, function: MapOp, values: &Tensor, dtype: DType) -> Result<Tensor> {
        map(self.op, function, &[values.into(), (&self.peak).into(), (&self.total).into()], Some(dtype))
    }

    /// Computed afresh, as the rounded result would cost a gradient its accuracy.
    fn probabilities(&self) -> Result<Tensor> {
        self.apply(MapOp::Softmax, &self.x, DType::F32)
    }
}

/// Softmax and losses.
impl Tensor {
    /// exp(self), scaled to sum to one along `axis`.
    pub fn softmax(&self, axis: isize) -> Result<Self> {
        self.softmax_as("softmax", axis, false, self.dtype())
    }

    /// The logarithm of [`softmax`](Self::softmax), without its underflow.
    pub fn log_softmax(&self, axis: isize) -> Result<Self> {
        self.softmax_as("log_softmax", axis, true, self.dtype())
    }

    fn softmax_as(&self, op: &'static str, axis: isize, log: bool, dtype: DType) -> Result<Self> {
        let at = resolve_axis(op, axis, self.dim())?;
        self.expect_float(op)?;
        let y = if self.has_short_rows(at) {
            self.by_rows(op, dtype, 0.0, &|p, x, y| Self::launch(op, Call::Softmax { log, p, x, y }))?
        } else {
            Normalizer::new(op, self, at)?.apply(
                if log { MapOp::LogSoftmax } else { MapOp::Softmax },
                self,
                dtype,
            )?
        };
        let x = self.clone();
        // Computed afresh, as the rounded result would cost a gradient its accuracy.
        Ok(y.with_rule(self, move |g| {
            x.softmax_as(op, axis, log, DType::F32)?.softmax_grad(g, at, log, DType::F32)
        }))
    }

    /// The gradient of the softmax, or of its logarithm, whose result this is, from that result's gradient `g`.
    pub(crate) fn softmax_grad(&self, g: &Self, axis: usize, log: bool, dtype: DType) -> Result<Self> {
        const OP: &str = "softmax";
        if self.has_short_rows(axis) {
            return self.row_grad(
                OP,
                if log { RowOp::LogSoftmax } else { RowOp::Softmax },
                g,
                [None; 2],
                0.0,
                dtype,
            );
        }
        let g = g.to(DType::F32)?;
        let gradient = match log {
            true => g.sub(self.wide(MapOp::Exp)?.mul(g.scaled_sum(OP, Some(axis), 1.0)?)?)?,
            false => g.sub(g.mul(self)?.scaled_sum(OP, Some(axis), 1.0)?)?.mul(self)?,
        };
        gradient.to(dtype)
    }

    /// The mean loss of logits `[examples, classes]` against integer `labels` `[examples]`, leaving out those that
    /// have the bits of `ignore_index`, such as `-100_i32 as u32`. If all do, it is NaN, as in PyTorch.
    pub fn cross_entropy(&self, labels: &Self, ignore_index: Option<u32>) -> Result<Self> {
        let Some(ignored) = ignore_index else { return self.losses(labels)?.mean(None)?.to(self.dtype()) };
        labels.expect_indices("cross_entropy", "labels")?;
        let ignored = if labels.dtype() == DType::I32 { f64::from(ignored as i32) } else { ignored.into() };
        let counted = labels.ne(ignored)?;
        let losses = self.losses(&labels.where_(&counted, 0)?)?.where_(&counted, 0)?;
        losses.sum(None)?.div(counted.to(DType::F32)?.sum(None)?)?.to(self.dtype())
    }

    /// Each example's cross-entropy, in f32.
    pub(crate) fn losses(&self, labels: &Self) -> Result<Self> {
        const OP: &str = "cross_entropy";
        labels.expect_indices(OP, "labels")?;
        let &[examples, classes] = self.shape() else {
            return Err(self.wrong_shape(OP, "logits [examples, classes]"));
        };
        if labels.shape() != [examples] {
            return Err(labels.wrong_shape(OP, format!("labels [{examples}]")));
        }
        let normalizer = Normalizer::new(OP, self, 1)?;
        let labels = labels.unsqueeze(1)?;
        let y = normalizer.apply(MapOp::LogSoftmax, &normalizer.x.gather(1, &labels)?, DType::F32)?.neg()?;
        let rule = move |g: &Self| {
            // Subtracts 1 at each label in place: a one-hot tensor would be as large as the logits.
            let slopes = normalizer.probabilities()?;
            let labels = labels.compact(OP)?;
            let minus_ones = slopes.device().full(&[examples], -1.0)?;
            let outer = examples as u32;
            let total = classes as u32;
            let p = Gather { outer, count: 1, inner: 1, index_outer: 1, total, ..Gather::default() };
            slopes.scatter_into(OP, CombineOp::Sum, p, &labels, &minus_ones)?;
            slopes.mul(g)
        };
        y.with_rule(self, rule).squeeze(1)
    }
}
