//! Looks values up by index. An index out of range is an error when the result is read.

use crate::base::layout::{around, resolve_axis};
use crate::base::{DType, Result};
use crate::kernels::{Call, Gather};
use crate::tensor::Tensor;

/// How many indices one pass of `scatter_add` compares with each other.
const SCATTER_PASS: u32 = 256;

/// Lookups by u32 indices. An index out of range is never clamped: every read of the result, and of what is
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
        self.look_up("index_select", axis, indices, [0, 1, 0], &shape)
    }

    /// The rows of this table `[rows, width]` that `ids` names, as `[..ids' shape, width]`.
    pub fn embedding(&self, ids: &Self) -> Result<Self> {
        let &[_, width] = self.shape() else {
            return Err(self.wrong_shape("embedding", "a table [rows, width]"));
        };
        self.look_up("embedding", 0, ids, [0, 1, 0], &[ids.shape(), &[width]].concat())
    }

    /// For each of `indices`, the value at that place along `axis`. Their other axes equal this tensor's.
    pub fn gather(&self, axis: isize, indices: &Self) -> Result<Self> {
        let axis = resolve_axis("gather", axis, self.dim())?;
        if indices.dim() != self.dim()
            || (0..self.dim()).any(|i| i != axis && indices.shape()[i] != self.shape()[i])
        {
            return Err(
                indices.wrong_shape("gather", format!("indices {:?} but for axis {axis}", self.shape()))
            );
        }
        let [_, count, inner] = around(indices.shape(), axis);
        self.look_up("gather", axis, indices, [count * inner, inner, 1], indices.shape())
    }

    /// `embedding` in a frozen table that is split into blocks of rows, rounded to `dtype`.
    pub(crate) fn embedding_in(blocks: &[Self], ids: &Self, dtype: DType) -> Result<Self> {
        let total = blocks.iter().map(|block| block.shape()[0] as u32).sum();
        let width = blocks[0].shape()[1];
        let count = ids.numel() as u32;
        let inner = width as u32;
        let mut p = Gather { outer: 1, count, inner, index_count: 1, total, ..Gather::default() };
        let ids = ids.compact("embedding")?;
        let mut found = None;
        for block in blocks {
            (p.first, p.rows) = (p.first + p.rows, block.shape()[0] as u32);
            let y = Self::empty("embedding", block.home(), &[ids.numel(), width], dtype)?;
            Self::launch(
                "embedding",
                Call::Gather { p, x: block, index: &ids, earlier: found.as_ref(), y: &y },
            )?;
            found = Some(y);
        }
        Ok(found.expect("a table has a block"))
    }

    /// `strides` are the indices' along [outer, count, inner].
    fn look_up(
        &self,
        op: &'static str,
        axis: usize,
        indices: &Self,
        strides: [usize; 3],
        shape: &[usize],
    ) -> Result<Self> {
        indices.expect_indices(op, "indices")?;
        let y = Self::empty(op, self.home(), shape, self.dtype())?;
        let [outer, rows, inner] = around(self.shape(), axis).map(|n| n as u32);
        let [index_outer, index_count, index_inner] = strides.map(|n| n as u32);
        let count = y.numel() as u32 / (outer * inner).max(1);
        let p = Gather {
            outer,
            count,
            inner,
            index_outer,
            index_count,
            index_inner,
            first: 0,
            rows,
            total: rows,
            ..Gather::default()
        };
        let indices = indices.compact(op)?;
        let source = self.shape().to_vec();
        Self::launch(op, Call::Gather { p, x: &self.compact(op)?, index: &indices, earlier: None, y: &y })?;
        Ok(y.with_rule(self, move |g| {
            let sums = g.home().with_dtype(DType::F32).zeros(&source)?;
            let g = g.compact(op)?;
            for first in (0..count).step_by(SCATTER_PASS as usize) {
                let pass = Gather { first, rows: SCATTER_PASS.min(count - first), ..p };
                Self::launch(op, Call::ScatterAdd { p: pass, x: &g, index: &indices, y: &sums })?;
            }
            Ok(sums)
        }))
    }
}
