//! Writes values to the places that indices name.

use crate::base::layout::{around, resolve_axis};
use crate::base::{DType, Result};
use crate::kernels::{Call, CombineOp, Gather};
use crate::tensor::{Rules, Tensor};

/// How many indices one pass compares with each other.
const PASS: u32 = 256;

/// The reverse of the lookups. Each gives a new tensor, and reports a bad index as they do. Sums are taken in the
/// order of the indices, so they are the same in every run.
impl Tensor {
    /// This tensor with each of `values` at the place along `axis` that `indices` has for it. Those two have one
    /// shape, whose other axes equal this tensor's. If a place is named twice, the later value stays.
    pub fn scatter(&self, axis: isize, indices: &Self, values: &Self) -> Result<Self> {
        self.scatter_with("scatter", CombineOp::Last, axis, indices, values)
    }

    /// As [`scatter`](Self::scatter), but adds the values to what is there.
    pub fn scatter_add(&self, axis: isize, indices: &Self, values: &Self) -> Result<Self> {
        self.scatter_with("scatter_add", CombineOp::Sum, axis, indices, values)
    }

    /// This tensor with the slices of `values` along `axis` in place of those that the vector `indices` names.
    pub fn index_copy(&self, axis: isize, indices: &Self, values: &Self) -> Result<Self> {
        const OP: &str = "index_copy";
        self.scatter_with(OP, CombineOp::Last, axis, &values.spread(OP, axis, indices)?, values)
    }

    /// As [`index_copy`](Self::index_copy), but adds the slices to what is there.
    pub fn index_add(&self, axis: isize, indices: &Self, values: &Self) -> Result<Self> {
        const OP: &str = "index_add";
        self.scatter_with(OP, CombineOp::Sum, axis, &values.spread(OP, axis, indices)?, values)
    }

    /// A view of the vector `indices` along `axis`, in this tensor's shape.
    fn spread(&self, op: &'static str, axis: isize, indices: &Self) -> Result<Self> {
        let axis = resolve_axis(op, axis, self.dim())?;
        let mut shape = vec![1; self.dim() - axis];
        shape[0] = self.shape()[axis];
        if indices.shape() != &shape[..1] {
            return Err(indices.wrong_shape(op, format!("a vector of {} indices", shape[0])));
        }
        indices.reshape(&shape)?.expand(self.shape())
    }

    /// Only `Last` and `Sum` have a gradient.
    pub(crate) fn scatter_with(
        &self,
        op: &'static str,
        function: CombineOp,
        axis: isize,
        indices: &Self,
        values: &Self,
    ) -> Result<Self> {
        let at = resolve_axis(op, axis, self.dim())?;
        self.expect_alike(op, "indices", indices, at)?;
        if values.shape() != indices.shape() {
            return Err(values.wrong_shape(op, format!("values {:?}, as the indices are", indices.shape())));
        }
        let replaces = function == CombineOp::Last;
        let promoted = self.dtype().promote(values.dtype());
        let dtype = if replaces { promoted } else { promoted.arithmetic() };
        let working = if replaces { dtype } else { dtype.domain() };
        let y = self.copied(op, working)?;
        let (index, p) = indices.as_index(op, self.shape(), at)?;
        y.scatter_into(op, function, p, &index, &values.detach().to(working)?)?;

        let places = indices.clone();
        let sources = indices.clone();
        let rules = Rules::default()
            .on(self, move |g| match replaces {
                true => g.scatter(axis, &places, &g.device().zeros(places.shape())?),
                false => Ok(g.clone()),
            })
            .on(values, move |g| g.gather(axis, &sources));
        Ok(rules.attach(y.to(dtype)?))
    }

    /// Folds `values` into this new contiguous tensor, which has their type.
    pub(super) fn scatter_into(
        &self,
        op: &'static str,
        function: CombineOp,
        p: Gather,
        index: &Self,
        values: &Self,
    ) -> Result<()> {
        let x = &values.compact(op)?;
        let halves = if self.home().is_gpu() && self.dtype().is_packed() { 2 } else { 1 };
        for first in (0..p.count).step_by(PASS as usize) {
            for half in 0..halves {
                let p = Gather { first, rows: PASS.min(p.count - first), half, ..p };
                Self::launch(op, Call::Scatter { op: function, p, x, index, y: self })?;
            }
        }
        Ok(())
    }

    /// These indices along `axis` of a table of `shape`, as the kernels take them. An index that is broadcast
    /// along the axes before or after that one is not copied out along them.
    pub(super) fn as_index(&self, op: &'static str, shape: &[usize], axis: usize) -> Result<(Self, Gather)> {
        self.expect_indices(op, "indices")?;
        let mut index = self.detach();
        for axes in [0..axis, axis + 1..self.dim()] {
            if self.numel() > 0 && self.layout().merged_stride(axes.clone()) == Some(0) {
                index = axes.fold(index, |index, axis| index.narrow(axis, 0, 1));
            }
        }
        let [outer, total, inner] = around(shape, axis).map(|n| n as u32);
        let [own_outer, count, own_inner] = around(index.shape(), axis).map(|n| n as u32);
        let p = Gather {
            outer,
            count,
            inner,
            index_outer: if own_outer == 1 { 0 } else { count * own_inner },
            index_count: own_inner,
            index_inner: (own_inner > 1).into(),
            rows: total,
            total,
            ..Gather::default()
        };
        Ok((index.compact(op)?, p))
    }

    /// The gradient of a lookup in a table of `shape`.
    pub(super) fn sum_into(
        &self,
        op: &'static str,
        shape: &[usize],
        p: Gather,
        index: &Self,
    ) -> Result<Self> {
        let sums = self.home().with_dtype(DType::F32).zeros(shape)?;
        sums.scatter_into(op, CombineOp::Sum, p, index, self)?;
        Ok(sums)
    }
}
