//! Sorting, and the largest values along an axis.

use crate::base::layout::resolve_axis;
use crate::base::{DType, Error, Result};
use crate::kernels::{Call, MAX_TOP_K, MAX_TOP_K_LEN, Sort, TopK};
use crate::tensor::Tensor;

/// Values in order, with the places that they came from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sorted {
    /// The values. Their gradient goes back to their places.
    pub values: Tensor,
    /// Where each value stood along the axis, as u32.
    pub indices: Tensor,
}

/// Sorting. NaN counts as largest, and equal values keep their order.
impl Tensor {
    /// Sorts along `axis`, from the smallest value on unless `descending`.
    pub fn sort(&self, axis: isize, descending: bool) -> Result<Sorted> {
        let axis = resolve_axis("sort", axis, self.dim())? as isize;
        let order = self.detach().transpose(axis, -1)?.order_of_rows("sort", descending)?;
        self.sorted(axis, &order)
    }

    /// The `k` largest values along `axis`, largest first.
    pub fn topk(&self, k: usize, axis: isize) -> Result<Sorted> {
        const OP: &str = "topk";
        let axis = resolve_axis(OP, axis, self.dim())? as isize;
        let x = self.detach().transpose(axis, -1)?;
        let last = x.dim() - 1;
        let len = x.shape()[last];
        if k > len {
            return Err(Error::argument(OP, format!("a `k` of at most {len}"), k));
        }
        if !(x.dtype().is_float() && (1..=MAX_TOP_K).contains(&k) && len <= MAX_TOP_K_LEN) {
            return self.sorted(axis, &x.order_of_rows(OP, true)?.narrow(last, 0, k));
        }
        let [_, indices] = x.compact(OP)?.largest(OP, k)?;
        self.sorted(axis, &indices)
    }

    /// The `k` largest values of each of these contiguous rows, in f32 and largest first, and their places.
    pub(super) fn largest(&self, op: &'static str, k: usize) -> Result<[Self; 2]> {
        let (&len, outer) = self.shape().split_last().expect("a row has an axis");
        let rows = (self.numel() / len) as u32;
        let stage = |x: &Self, origins: Option<&Self>, len: usize, parts: usize| {
            let shape = [outer, &[parts * k]].concat();
            let values = Self::empty(op, x.home(), &shape, DType::F32)?;
            let indices = Self::empty(op, x.home(), &shape, DType::U32)?;
            let p = TopK { rows, len: len as u32, k: k as u32, parts: parts as u32 };
            Self::launch(op, Call::TopK { p, x, origins, values: &values, indices: &indices })?;
            Ok([values, indices])
        };
        // A few long rows would leave a GPU idle, so it first selects within parts, and then among their winners.
        let parts = self.home().cuts().top_k_parts.min(len / (2 * k).max(512));
        if parts < 2 {
            return stage(self, None, len, 1);
        }
        let [values, indices] = stage(self, None, len, parts)?;
        stage(&values, Some(&indices), parts * k, 1)
    }

    /// The values that `order` picks. It has `axis` last.
    fn sorted(&self, axis: isize, order: &Self) -> Result<Sorted> {
        let indices = order.transpose(axis, -1)?.contiguous()?;
        Ok(Sorted { values: self.gather(axis, &indices)?, indices })
    }

    /// The places of each row's values, in sorted order. Each pass merges pairs of the last one's runs.
    fn order_of_rows(&self, op: &'static str, descending: bool) -> Result<Self> {
        let x = &self.compact(op)?;
        let len = x.shape()[x.dim() - 1];
        let rows = (x.numel() / len.max(1)) as u32;
        let mut run = x.home().cuts().sort_run;
        let mut order = None;
        loop {
            let y = Self::empty(op, x.home(), x.shape(), DType::U32)?;
            let p = Sort { rows, len: len as u32, run: run as u32, descending: descending.into() };
            Self::launch(op, Call::Sort { p, x, order: order.as_ref(), y: &y })?;
            if run >= len {
                return Ok(y);
            }
            order = Some(y);
            run *= 2;
        }
    }
}
