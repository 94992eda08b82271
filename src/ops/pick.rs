//! Picks tokens from logits, without leaving the device.

use std::cmp::Reverse;

use super::reduce::Reduction;
use crate::base::dtype::ordered;
use crate::base::{BoxFuture, DType, Result};
use crate::kernels::{Call, MAX_TOP_K, MAX_TOP_K_LEN, Pick, ReduceOp};
use crate::tensor::Tensor;

const OP: &str = "pick";

/// A token that was picked, and the largest and the smallest logit that it was drawn from.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Token {
    pub id: u32,
    pub largest: f32,
    pub smallest: f32,
}

impl Token {
    pub fn is_finite(self) -> bool {
        self.largest.is_finite() && self.smallest.is_finite()
    }
}

/// [`Token`]s on the device, as u32 `[rows, 3]`.
#[derive(Clone)]
pub(crate) struct Picked(Tensor);

impl Picked {
    /// Their ids, as a view `[rows]`.
    pub fn tokens(&self) -> Tensor {
        let mut layout = self.0.layout().clone();
        layout.shape.pop();
        layout.strides.pop();
        self.0.view(layout)
    }

    /// Starts to read them back, so that work queued from now on does not hold them up.
    pub fn read(&self) -> Result<BoxFuture<'static, Result<Vec<Token>>>> {
        let reading = self.0.peek()?;
        Ok(Box::pin(async { Ok(bytemuck::pod_collect_to_vec(&reading.await?)) }))
    }
}

impl Tensor {
    /// Whether `pick` can draw among the `k` largest of `len` logits without reading them all back.
    pub(crate) fn picks_on_device(len: usize, k: usize) -> bool {
        k == 1 || (k <= MAX_TOP_K && len <= MAX_TOP_K_LEN)
    }

    /// Draws from each row of these contiguous f32 logits `[rows, len]`, among its `k` largest.
    pub(crate) async fn pick(&self, rows: &[Pick]) -> Result<Picked> {
        let is_on_device = |p: &Pick| Self::picks_on_device(self.shape()[1], p.k as usize);
        let y = Self::empty(OP, self.home(), &[rows.len(), 3], DType::U32)?;
        for (row, p) in rows.iter().enumerate().filter(|(_, p)| !is_on_device(p)) {
            let logits = self.narrow(0, row, 1).compact(OP)?.peek()?.await?;
            let mut all: Vec<_> = (0..).zip(DType::F32.decode_all(&logits)).collect();
            all.sort_by_key(|&(_, value)| Reverse(ordered(value)));
            let values: Vec<_> = all[..p.k as usize].iter().map(|candidate| candidate.1).collect();
            y.write(3 * row, bytemuck::cast_slice(&p.draw(&values, |rank| all[rank].0)), DType::U32)?;
        }
        if let Some(candidates) = rows.iter().filter(|p| is_on_device(p)).map(|p| p.k).max() {
            let [values, indices] = &self.top_k(candidates as usize)?;
            for (row, p) in (0..).zip(rows).filter(|(_, p)| is_on_device(p)) {
                let p = Pick { row, first: row * candidates, ..*p };
                Self::launch(OP, Call::Pick { p, values, indices, y: &y })?;
            }
        }
        Ok(Picked(y))
    }

    /// The `k` largest values of each of these contiguous rows, and their indices, largest first. NaN counts as
    /// largest, and of equal values the earlier wins.
    pub(crate) fn top_k(&self, k: usize) -> Result<[Self; 2]> {
        if k == 1 {
            let (values, indices) = Reduction::new(OP, ReduceOp::Max, Some(1)).run(self, true)?;
            return Ok([values, indices.expect("they were asked for")]);
        }
        self.largest(OP, k)
    }
}
