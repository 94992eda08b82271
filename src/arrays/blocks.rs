//! A matrix that is larger than one buffer, in blocks of rows.

use std::sync::Arc;

use super::Arrays;
use crate::base::layout::Layout;
use crate::base::{DType, Error, Result};
use crate::ops::{Block, Fusion, Weight, look_up};
use crate::tensor::Tensor;

#[derive(Clone)]
pub(super) struct Blocks(Arc<[Tensor]>);

impl Blocks {
    /// Each block has an even number of rows, and would fit a buffer in f32 too, so that it can be cast.
    pub fn upload(arrays: &Arrays, bytes: &[u8], shape: &[usize], dtype: DType) -> Result<Self> {
        let most = (arrays.device.max_tensor_bytes() / 4) as usize;
        let width = shape.last().copied().filter(|&width| 2 * width <= most).unwrap_or(1);
        let row_bytes = width * dtype.size();
        let block = |bytes: &[u8]| arrays.upload_tensor(bytes, &[bytes.len() / row_bytes, width], dtype);
        bytes.chunks(most / width / 2 * 2 * row_bytes).map(block).collect::<Result<_>>().map(Self)
    }

    pub fn too_large(&self) -> Error {
        let bytes = self.0.iter().map(|block| (block.numel() * block.dtype().size()) as u64).sum();
        Error::TooLarge { bytes, limit: self.0[0].home().max_tensor_bytes() }
    }

    pub fn cast(&self, dtype: DType) -> Result<Self> {
        self.0.iter().map(|block| block.to(dtype)).collect::<Result<_>>().map(Self)
    }

    /// The values of a dense view, in pieces.
    pub fn parts(&self, layout: &Layout) -> Result<Vec<Tensor>> {
        if !layout.is_dense() {
            return Err(self.too_large());
        }
        let mut parts = Vec::new();
        let mut first = 0;
        for block in self.0.iter() {
            let [start, end] = [layout.offset, layout.offset + layout.len()]
                .map(|at| at.clamp(first, first + block.numel()));
            if start < end {
                parts.push(block.flatten(0)?.narrow(0, start - first, end - start));
            }
            first += block.numel();
        }
        Ok(parts)
    }

    /// The rows that `ids` name, if `layout` is the whole matrix.
    pub fn look_up(&self, layout: &Layout, ids: &Tensor) -> Result<Tensor> {
        if *layout != self.layout() {
            return Err(self.too_large());
        }
        ids.expect_indices("embedding", "indices")?;
        let rows = look_up(&self.dense(), ids, self.0[0].dtype())?;
        rows.reshape(&[ids.shape(), &layout.shape[1..]].concat())
    }

    /// `x` times the view `layout`, which is the whole matrix or its transpose, plus `bias`.
    pub fn multiply(
        &self,
        layout: &Layout,
        x: &Tensor,
        bias: Option<&Tensor>,
        dtype: DType,
    ) -> Result<Tensor> {
        const OP: &str = "matmul";
        let (&[depth, width], [rows @ .., given]) = (&layout.shape[..], x.shape()) else {
            return Err(self.too_large());
        };
        x.expect_float(OP)?;
        if *given != depth {
            return Err(x.wrong_shape(OP, format!("[.., {depth}]")));
        }
        let tall = x.reshape(&[rows.iter().product(), depth])?;
        let y = if *layout == self.layout().permuted(&[1, 0]) {
            let bias = bias.map(|bias| bias.compact(OP)).transpose()?;
            let fusion = Fusion { bias: bias.as_ref(), ..Fusion::default() };
            tall.project(&Weight::new(self.dense()), fusion, dtype)?
        } else if *layout == self.layout() && bias.is_none() {
            tall.times_blocks(&self.dense())?.to(dtype)?
        } else {
            return Err(self.too_large());
        };
        y.reshape(&[rows, &[width]].concat())
    }

    fn dense(&self) -> Vec<Block> {
        self.0.iter().cloned().map(Block::Dense).collect()
    }

    fn layout(&self) -> Layout {
        Layout::contiguous(&[self.0.iter().map(|block| block.shape()[0]).sum(), self.0[0].shape()[1]])
    }
}
