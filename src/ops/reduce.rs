//! Sums and extremes along an axis.

use super::Axes;
use crate::base::layout::{Layout, around};
use crate::base::{DType, Result};
use crate::kernels::{Call, CombineOp, Reduce, ReduceOp};
use crate::tensor::Tensor;

/// How many neighbouring parts of a long row interleave their loads: a GPU's worth of lanes.
const LANES: usize = 32;

/// One reduction, outside the graph. Its result keeps the axis, with length one.
#[derive(Clone, Copy)]
pub(crate) struct Reduction<'a> {
    pub op: &'static str,
    pub function: ReduceOp,
    /// `None` reduces every axis.
    pub axis: Option<usize>,
    /// Shaped as the result, and contiguous.
    pub center: Option<&'a Tensor>,
    pub scale: f32,
    pub dtype: DType,
}

impl Reduction<'_> {
    /// With an f32 result.
    pub fn new(op: &'static str, function: ReduceOp, axis: Option<usize>) -> Self {
        Self { op, function, axis, center: None, scale: 1.0, dtype: DType::F32 }
    }

    pub fn values(self, x: &Tensor) -> Result<Tensor> {
        Ok(self.run(x, false)?.0)
    }

    /// Where each extreme first stands.
    pub fn indices(self, x: &Tensor) -> Result<Tensor> {
        Ok(self.run(x, true)?.1.expect("they were asked for"))
    }

    /// The values, and the indices if asked for. Each stage shortens the axis, until one part is left.
    pub fn run(mut self, x: &Tensor, with_indices: bool) -> Result<(Tensor, Option<Tensor>)> {
        let (op, device) = (self.op, x.home());
        let [outer, mut len, inner] = self.axis.map_or([1, x.numel(), 1], |axis| around(x.shape(), axis));
        let mut shape = x.shape().to_vec();
        shape
            .iter_mut()
            .enumerate()
            .filter(|(i, _)| self.axis.is_none_or(|axis| axis == *i))
            .for_each(|(_, len)| *len = 1);
        if len == 0 && matches!(self.function, ReduceOp::Max | ReduceOp::Min) {
            return Err(x.wrong_shape(op, "at least one value to choose from"));
        } else if len == 0 {
            return Ok((device.with_dtype(self.dtype).full(&shape, 0.0 * f64::from(self.scale))?, None));
        }

        let mut values = x.compact(op)?;
        let mut origins = None;
        loop {
            let span = len.min(device.cuts().reduce_span);
            let lanes = if inner == 1 && len % 4 == 0 && len >= LANES * span { LANES } else { 1 };
            let parts = len.div_ceil(lanes * span) * lanes;
            let (dtype, scale) = if parts == 1 { (self.dtype, self.scale) } else { (DType::F32, 1.0) };
            let stage = |dtype| Tensor::empty(op, device, &[outer, parts, inner], dtype);
            let y = stage(dtype)?;
            let indices = with_indices.then(|| stage(DType::U32)).transpose()?;
            let p = {
                let [outer, len, inner, span, parts, lanes] =
                    [outer, len, inner, span, parts, lanes].map(|n| n as u32);
                Reduce { outer, len, inner, span, parts, lanes, scale }
            };
            let call = Call::Reduce {
                op: self.function,
                p,
                x: &values,
                center: self.center.take(),
                origins: origins.as_ref(),
                y: &y,
                indices: indices.as_ref(),
            };
            Tensor::launch(op, call)?;
            if parts == 1 {
                let shaped = |tensor: Tensor| tensor.view(Layout::contiguous(&shape));
                return Ok((shaped(y), indices.map(shaped)));
            }
            if matches!(self.function, ReduceOp::SumSquares | ReduceOp::SumExp) {
                self.function = ReduceOp::Sum;
            }
            (values, origins, len) = (y, indices, parts);
        }
    }
}

/// Reductions along an axis or an array of axes, which the result lacks, or of all values if that is `None`.
/// Sums of floats accumulate in f32, in blocks.
impl Tensor {
    /// The sum. Integers give i32.
    pub fn sum(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduced("sum", &axes.into(), &|x, axis| match x.dtype().is_float() {
            true => x.scaled_sum("sum", axis, 1.0),
            false => x.combined("sum", CombineOp::Sum, axis),
        })
    }

    /// The mean.
    pub fn mean(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.expect_float("mean")?;
        self.reduced("mean", &axes.into(), &|x, axis| x.mean_keeping("mean", axis))
    }

    /// The variance, dividing by the count less `correction`. PyTorch's default correction is 1.
    pub fn var(&self, axes: impl Into<Axes>, correction: usize) -> Result<Self> {
        self.expect_float("var")?;
        self.reduced("var", &axes.into(), &|x, axis| x.var_keeping("var", axis, correction))
    }

    /// The largest value; NaN wins. Along axes the first of equal values gets the gradient, and over all
    /// values they share it.
    pub fn max(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduced("max", &axes.into(), &|x, axis| x.extreme("max", ReduceOp::Max, axis))
    }

    /// The smallest value, as [`max`](Self::max).
    pub fn min(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduced("min", &axes.into(), &|x, axis| x.extreme("min", ReduceOp::Min, axis))
    }

    /// Where the largest value first stands, as u32. NaN wins. Several axes count as one, in row-major order.
    pub fn argmax(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduced("argmax", &axes.into(), &|x, axis| x.place_of("argmax", ReduceOp::Max, axis))
    }

    /// Where the smallest value first stands, as [`argmax`](Self::argmax).
    pub fn argmin(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduced("argmin", &axes.into(), &|x, axis| x.place_of("argmin", ReduceOp::Min, axis))
    }

    /// Whether any value is other than zero, as u32.
    pub fn any(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.ne(0)?
            .reduced("any", &axes.into(), &|x, axis| Reduction::new("any", ReduceOp::Sum, axis).values(x))?
            .ne(0)
    }

    /// Whether every value is other than zero, as u32.
    pub fn all(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.eq(0)?
            .reduced("all", &axes.into(), &|x, axis| Reduction::new("all", ReduceOp::Sum, axis).values(x))?
            .eq(0)
    }

    /// Runs `reduce`, which keeps its axis, along `axes`.
    pub(crate) fn reduced(
        &self,
        op: &'static str,
        axes: &Axes,
        reduce: &dyn Fn(&Self, Option<usize>) -> Result<Self>,
    ) -> Result<Self> {
        let (x, axis) = self.merged(op, axes)?;
        let kept = reduce(&x, axis)?;
        axis.map_or_else(|| kept.reshape::<usize>(&[]), |axis| kept.squeeze(axis as isize))
    }

    /// `folded`, or with `None` of all values.
    pub(crate) fn combined(
        &self,
        op: &'static str,
        function: CombineOp,
        axis: Option<usize>,
    ) -> Result<Self> {
        axis.map_or_else(|| self.flatten(0)?.folded(op, function, 0), |axis| self.folded(op, function, axis))
    }

    fn place_of(&self, op: &'static str, function: ReduceOp, axis: Option<usize>) -> Result<Self> {
        if self.dtype().is_float() {
            return Reduction::new(op, function, axis).indices(self);
        }
        // An f32 would round a large integer.
        Reduction::new(op, ReduceOp::Max, axis).indices(&self.eq(self.extreme(op, function, axis)?)?)
    }

    /// Σ self², as one f32. It is finite only if every value is, on any GPU.
    pub(crate) fn sum_of_squares(&self) -> Result<Self> {
        Reduction::new("step", ReduceOp::SumSquares, None).values(self)?.reshape::<usize>(&[])
    }

    /// Sums over the axes along which `shape` was broadcast to this tensor's.
    pub(crate) fn sum_to(&self, shape: &[usize]) -> Result<Self> {
        if self.shape() == shape {
            return Ok(self.clone());
        }
        let leading = self.dim() - shape.len();
        let mut sum = self.clone();
        for axis in 0..self.dim() {
            if sum.shape()[axis] != 1 && (axis < leading || shape[axis - leading] == 1) {
                sum = Reduction::new("backward", ReduceOp::Sum, Some(axis)).values(&sum)?;
            }
        }
        sum.reshape(shape)
    }

    pub(super) fn scaled_sum(&self, op: &'static str, axis: Option<usize>, scale: f32) -> Result<Self> {
        let y = Reduction { scale, dtype: self.dtype(), ..Reduction::new(op, ReduceOp::Sum, axis) }
            .values(self)?;
        let shape = self.shape().to_vec();
        Ok(y.with_rule(
            self,
            move |g| if scale == 1.0 { g.expand(&shape) } else { g.mul(scale)?.expand(&shape) },
        ))
    }

    pub(super) fn mean_keeping(&self, op: &'static str, axis: Option<usize>) -> Result<Self> {
        self.scaled_sum(op, axis, 1.0 / self.count(axis) as f32)
    }

    pub(super) fn var_keeping(
        &self,
        op: &'static str,
        axis: Option<usize>,
        correction: usize,
    ) -> Result<Self> {
        let count = self.count(axis);
        let mean = Reduction { scale: 1.0 / count as f32, ..Reduction::new(op, ReduceOp::Sum, axis) }
            .values(self)?;
        let scale = 1.0 / count.saturating_sub(correction) as f32;
        let squares = Reduction::new(op, ReduceOp::SumSquares, axis);
        let y = Reduction { center: Some(&mean), scale, dtype: self.dtype(), ..squares }.values(self)?;
        let x = self.clone();
        Ok(y.with_rule(self, move |g| x.sub(&mean)?.mul(g.mul(2.0 * scale)?)))
    }

    fn extreme(&self, op: &'static str, function: ReduceOp, axis: Option<usize>) -> Result<Self> {
        if !self.dtype().is_float() {
            let function = if function == ReduceOp::Max { CombineOp::Max } else { CombineOp::Min };
            return self.combined(op, function, axis)?.to(self.dtype());
        }
        let y = Reduction { dtype: self.dtype(), ..Reduction::new(op, function, axis) }.values(self)?;
        let x = self.clone();
        let best = y.clone();
        let rule = move |g: &Self| match axis {
            Some(axis) => {
                g.where_(&x.positions(axis)?.eq(Reduction::new(op, function, Some(axis)).indices(&x)?)?, 0)
            }
            None => {
                let ties = x.eq(&best)?;
                g.div(Reduction::new(op, ReduceOp::Sum, None).values(&ties)?)?.where_(&ties, 0)
            }
        };
        Ok(y.with_rule(self, rule))
    }

    /// 0, 1, 2, … along `axis` as u32, shaped to broadcast against this tensor.
    pub(super) fn positions(&self, axis: usize) -> Result<Self> {
        let mut shape = vec![1; self.dim() - axis];
        shape[0] = self.shape()[axis];
        self.home().with_dtype(DType::U32).arange(0.0, shape[0] as f64, 1.0)?.reshape(&shape)
    }

    fn count(&self, axis: Option<usize>) -> usize {
        axis.map_or(self.numel(), |axis| self.shape()[axis])
    }
}
