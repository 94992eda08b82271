//! Running sums and products, and the reductions that are their last value: products, and those of integers.

use crate::base::layout::{around, resolve_axis};
use crate::base::{DType, Result};
use crate::kernels::{Call, CombineOp, Scan};
use crate::tensor::Tensor;

/// How many values one invocation folds in a row.
const SPAN: usize = 256;

/// Running folds.
impl Tensor {
    /// The running sum along `axis`. Floats accumulate in f32, and integers give i32.
    pub fn cumsum(&self, axis: isize) -> Result<Self> {
        let axis = resolve_axis("cumsum", axis, self.dim())?;
        let y = self.scan("cumsum", CombineOp::Sum, axis)?.to(self.dtype().arithmetic())?;
        Ok(y.with_rule(self, move |g| g.flipped(axis)?.cumsum(axis as isize)?.flipped(axis)))
    }

    /// The running fold along `axis`, as f32 or i32, outside the graph.
    pub(crate) fn scan(&self, op: &'static str, function: CombineOp, axis: usize) -> Result<Self> {
        let x = self.combinable(op)?;
        let y = Self::empty(op, x.home(), x.shape(), x.dtype())?;
        // Each part goes on from the fold of all parts before it.
        let before = match x.shape()[axis] > SPAN {
            true => Some(x.totals(op, function, axis)?.scan(op, function, axis)?),
            false => None,
        };
        let p = x.scan_params(axis);
        Self::launch(
            op,
            Call::Scan { op: function, p, x: &x, before: before.as_ref(), y: Some(&y), totals: None },
        )?;
        Ok(y)
    }

    /// The fold along `axis`, which is left with length one, as f32 or i32. An extreme needs a value.
    pub(crate) fn folded(&self, op: &'static str, function: CombineOp, axis: usize) -> Result<Self> {
        let mut x = self.combinable(op)?;
        if x.shape()[axis] == 0 {
            let mut shape = x.shape().to_vec();
            shape[axis] = 1;
            return match function {
                CombineOp::Sum => x.device().zeros(&shape),
                CombineOp::Product => x.device().ones(&shape),
                _ => Err(self.wrong_shape(op, "at least one value to choose from")),
            };
        }
        while x.shape()[axis] > 1 {
            x = x.totals(op, function, axis)?;
        }
        Ok(x)
    }

    /// Contiguous, in f32 or i32, and outside the graph.
    pub(super) fn combinable(&self, op: &'static str) -> Result<Self> {
        self.detach().to(if self.dtype().is_float() { DType::F32 } else { DType::I32 })?.compact(op)
    }

    /// The fold of each part of `axis`.
    fn totals(&self, op: &'static str, function: CombineOp, axis: usize) -> Result<Self> {
        let p = self.scan_params(axis);
        let mut shape = self.shape().to_vec();
        shape[axis] = p.parts as usize;
        let totals = Self::empty(op, self.home(), &shape, self.dtype())?;
        Self::launch(
            op,
            Call::Scan { op: function, p, x: self, before: None, y: None, totals: Some(&totals) },
        )?;
        Ok(totals)
    }

    fn scan_params(&self, axis: usize) -> Scan {
        let [outer, len, inner] = around(self.shape(), axis).map(|n| n as u32);
        let span = SPAN as u32;
        Scan { outer, len, inner, span, parts: len.div_ceil(span), serial: 0 }
    }

    fn flipped(&self, axis: usize) -> Result<Self> {
        let len = self.shape()[axis] as f64;
        self.index_select(axis as isize, &self.home().with_dtype(DType::U32).arange(len - 1.0, -1.0, -1.0)?)
    }
}
