//! Looks values up by index. An index out of range is an error when the result is read.

use crate::base::Result;
use crate::base::layout::resolve_axis;
use crate::kernels::Call;
use crate::tensor::Tensor;

/// Lookups by u32 or i32 indices. A negative index, or one too large, is never clamped: every read of the result, and of what is
/// computed from it, fails with [`Error::Index`](crate::Error::Index).
impl Tensor {
    /// The slices along `axis` that the vector `indices` names.
    pub fn index_select(&self, axis: isize, indices: &Self) -> Result<Self> {
        let axis = resolve_axis("index_select", axis, self.dim())?;
        if indices.dim() != 1 {
            return Err(indices.wrong_shape("index_select", "a vector of indices"));
        }
        let mut shape = self.shape().to_vec();
        shape[axis] = indices.numel();
        let mut along = vec![1; self.dim()];
        along[axis] = indices.numel();
        self.look_up("index_select", axis, &indices.reshape(&along)?, &shape)
    }

    /// The rows of this table `[rows, width]` that `ids` names, as `[..ids' shape, width]`.
    pub fn embedding(&self, ids: &Self) -> Result<Self> {
        let &[_, width] = self.shape() else {
            return Err(self.wrong_shape("embedding", "a table [rows, width]"));
        };
        self.look_up("embedding", 0, &ids.reshape(&[ids.numel(), 1])?, &[ids.shape(), &[width]].concat())
    }

    /// For each of `indices`, the value at that place along `axis`. Their other axes equal this tensor's.
    pub fn gather(&self, axis: isize, indices: &Self) -> Result<Self> {
        let axis = resolve_axis("gather", axis, self.dim())?;
        self.expect_alike("gather", "indices", indices, axis)?;
        self.look_up("gather", axis, indices, indices.shape())
    }

    /// `indices` have this tensor's rank. Along the other axes they are either as long as it is, or broadcast.
    fn look_up(&self, op: &'static str, axis: usize, indices: &Self, shape: &[usize]) -> Result<Self> {
        let (index, p) = indices.as_index(op, self.shape(), axis)?;
        let y = Self::empty(op, self.home(), shape, self.dtype())?;
        Self::launch(op, Call::Gather { p, x: &self.compact(op)?, index: &index, earlier: None, y: &y })?;
        let source = self.shape().to_vec();
        Ok(y.with_rule(self, move |g| g.sum_into(op, &source, p, &index)))
    }
}
