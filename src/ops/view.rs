//! Casts and views.

use super::map::unchanged;
use crate::base::layout::{Layout, broadcast, checked_len, resolve_axis};
use crate::base::{DType, Error, Result};
use crate::tensor::Tensor;

/// Casts and shapes. A view shares its tensor's buffer and costs no work.
impl Tensor {
    /// Casts, rounding to nearest even. A cast to u32 truncates and saturates. One to i32 truncates, and a
    /// value that does not fit is an error when the result is read.
    pub fn to(&self, dtype: DType) -> Result<Self> {
        if self.home().stored(dtype) == self.dtype() {
            return Ok(self.clone());
        }
        Ok(self.copied("to", dtype)?.with_rule(self, unchanged))
    }

    /// The same values in row-major order: a copy, unless they already lie so.
    pub fn contiguous(&self) -> Result<Self> {
        Ok(self.compact("contiguous")?.with_rule(self, unchanged))
    }

    /// The same values in another shape, in which one length may be −1. A view where the values lie in order.
    pub fn reshape<N: Copy + TryInto<isize> + std::fmt::Debug>(&self, shape: &[N]) -> Result<Self> {
        let lens: Option<Vec<_>> = shape.iter().map(|&len| len.try_into().ok()).collect();
        self.reshaped(lens.as_deref(), &shape)
    }

    /// `reshape` for every type of integer. There are no `lens` if one of those `given` does not fit.
    fn reshaped(&self, lens: Option<&[isize]>, given: &dyn std::fmt::Debug) -> Result<Self> {
        let wrong =
            || Error::shape("reshape", format!("a shape for {} values", self.numel()), format!("{given:?}"));
        let lens = lens.ok_or_else(wrong)?;
        let mut target: Vec<usize> = lens.iter().map(|len| len.unsigned_abs()).collect();
        let known = checked_len("reshape", &target)?;
        match (0..lens.len()).filter(|&axis| lens[axis] < 0).collect::<Vec<_>>()[..] {
            [] if known == self.numel() => {}
            [axis] if lens[axis] == -1 && known > 0 && self.numel().is_multiple_of(known) => {
                target[axis] = self.numel() / known;
            }
            _ => return Err(wrong()),
        }
        let dense =
            if self.layout().is_dense() { self.detach() } else { self.copied("reshape", self.dtype())? };
        let y = dense.view(Layout { offset: dense.layout().offset, ..Layout::contiguous(&target) });
        let original = self.shape().to_vec();
        Ok(y.with_rule(self, move |g| g.reshape(&original)))
    }

    /// Merges the axes from `start` on into one.
    pub fn flatten(&self, start: isize) -> Result<Self> {
        let (kept, merged) = self.shape().split_at(resolve_axis("flatten", start, self.dim().max(1))?);
        self.reshape(&[kept, &[merged.iter().product()]].concat())
    }

    /// A view with a new axis of length one at `axis`.
    pub fn unsqueeze(&self, axis: isize) -> Result<Self> {
        let at = resolve_axis("unsqueeze", axis, self.dim() + 1)?;
        let mut layout = self.layout().clone();
        layout.shape.insert(at, 1);
        layout.strides.insert(at, 0);
        checked_len("unsqueeze", &layout.shape)?;
        Ok(self.view(layout).with_rule(self, move |g| g.squeeze(axis)))
    }

    /// A view without `axis` if its length is one, and otherwise the same tensor.
    pub fn squeeze(&self, axis: isize) -> Result<Self> {
        let at = resolve_axis("squeeze", axis, self.dim())?;
        let mut layout = self.layout().clone();
        if layout.shape.remove(at) != 1 {
            return Ok(self.clone());
        }
        layout.strides.remove(at);
        Ok(self.view(layout).with_rule(self, move |g| g.unsqueeze(axis)))
    }

    /// A view that is broadcast to `shape`.
    pub fn expand(&self, shape: &[usize]) -> Result<Self> {
        checked_len("expand", shape)?;
        if broadcast("expand", self.shape(), shape)? != shape {
            return Err(self.wrong_shape("expand", format!("a shape that broadcasts to {shape:?}")));
        }
        Ok(self.view(self.layout().expanded(shape)).with_rule(self, unchanged))
    }

    /// A view with two axes swapped.
    pub fn transpose(&self, a: isize, b: isize) -> Result<Self> {
        let mut axes: Vec<_> = (0..self.dim() as isize).collect();
        axes.swap(resolve_axis("transpose", a, self.dim())?, resolve_axis("transpose", b, self.dim())?);
        self.permute(&axes)
    }

    /// A view whose axis `i` is this tensor's `axes[i]`.
    pub fn permute(&self, axes: &[isize]) -> Result<Self> {
        let order: Vec<_> =
            axes.iter().map(|&axis| resolve_axis("permute", axis, self.dim())).collect::<Result<_>>()?;
        let place = |axis: usize| order.iter().position(|&other| other == axis).map(|at| at as isize);
        let inverse =
            (0..self.dim()).map(place).collect::<Option<Vec<_>>>().filter(|_| axes.len() == self.dim());
        let inverse = inverse.ok_or_else(|| {
            Error::axis("permute", format!("each of {} axes once", self.dim()), format!("{axes:?}"))
        })?;
        Ok(self.view(self.layout().permuted(&order)).with_rule(self, move |g| g.permute(&inverse)))
    }

    /// A view of `start..end` along `axis`, as Python slices: negative bounds count from the end, a bound past an
    /// edge stops at it, and a start after the end gives an empty tensor.
    pub fn slice(&self, axis: isize, start: isize, end: isize) -> Result<Self> {
        let axis = resolve_axis("slice", axis, self.dim())?;
        let len = self.shape()[axis];
        let place =
            |bound: isize| if bound < 0 { len.saturating_add_signed(bound) } else { len.min(bound as usize) };
        Ok(self.narrow(axis, place(start), place(end).saturating_sub(place(start))))
    }

    /// `slice`, for bounds that are known to be right.
    pub(crate) fn narrow(&self, axis: usize, start: usize, len: usize) -> Self {
        let shape = self.shape().to_vec();
        self.view(self.layout().narrowed(axis, start, len)).with_rule(self, move |g| {
            let whole = g.device().zeros(&shape)?;
            whole.paste("slice", g, axis, start)?;
            Ok(whole)
        })
    }
}
