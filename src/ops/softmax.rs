//! Softmax and the losses that are built on it.

use super::map::map;
use super::reduce::Reduction;
use crate::base::layout::resolve_axis;
use crate::base::{DType, Result};
use crate::kernels::{Call, Gather, MapOp, ReduceOp};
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
        let axis = resolve_axis("softmax", axis, self.dim())?;
        let normalizer = Normalizer::new("softmax", self, axis)?;
        Ok(normalizer.apply(MapOp::Softmax, self, self.dtype())?.with_rule(self, move |g| {
            let p = normalizer.probabilities()?;
            g.sub(g.mul(&p)?.scaled_sum("softmax", Some(axis), 1.0)?)?.mul(p)
        }))
    }

    /// The logarithm of [`softmax`](Self::softmax), without its underflow.
    pub fn log_softmax(&self, axis: isize) -> Result<Self> {
        let axis = resolve_axis("log_softmax", axis, self.dim())?;
        let normalizer = Normalizer::new("log_softmax", self, axis)?;
        Ok(normalizer.apply(MapOp::LogSoftmax, self, self.dtype())?.with_rule(self, move |g| {
            g.sub(normalizer.probabilities()?.mul(g.scaled_sum("log_softmax", Some(axis), 1.0)?)?)
        }))
    }

    /// The mean loss of logits `[examples, classes]` against u32 `labels` `[examples]`, leaving out those that
    /// equal `ignore_index`. If all do, it is NaN, as in PyTorch.
    pub fn cross_entropy(&self, labels: &Self, ignore_index: Option<u32>) -> Result<Self> {
        let Some(ignored) = ignore_index else { return self.losses(labels)?.mean(None)?.to(self.dtype()) };
        labels.expect_indices("cross_entropy", "labels")?;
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
            let p = Gather { outer, count: 1, inner: 1, index_outer: 1, rows: 1, total, ..Gather::default() };
            Self::launch(OP, Call::ScatterAdd { p, x: &minus_ones, index: &labels, y: &slopes })?;
            slopes.mul(g)
        };
        y.with_rule(self, rule).squeeze(1)
    }
}
