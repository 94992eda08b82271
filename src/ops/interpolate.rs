//! Resizes images and signals. Each axis is resized by itself, as a weighted sum of a few lookups.

use crate::base::{DType, Error, Result};
use crate::tensor::Tensor;

const OP: &str = "interpolate";

/// How [`Tensor::interpolate`] finds a value between others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The value at or before the place, as PyTorch's `nearest`.
    Nearest,
    /// The value whose centre is nearest, as PyTorch's `nearest-exact`.
    NearestExact,
    /// From two neighbours on each axis: linear, bilinear or trilinear.
    Linear,
    /// From four neighbours on each axis, as PyTorch's `bicubic`.
    Cubic,
}

/// Resizing.
impl Tensor {
    /// Resizes the last axes to `size`. With `align_corners`, the first and last values keep their places; it has
    /// no effect on the nearest modes.
    pub fn interpolate(&self, size: &[usize], mode: Interpolation, align_corners: bool) -> Result<Self> {
        self.interpolate_by(size, &[], mode, align_corners)
    }

    /// As `interpolate`. Where `factors` has one for an axis, it places the values, and not the ratio of the lengths.
    pub(crate) fn interpolate_by(
        &self,
        size: &[usize],
        factors: &[Option<f64>],
        mode: Interpolation,
        align_corners: bool,
    ) -> Result<Self> {
        self.expect_float(OP)?;
        let first = self.dim().checked_sub(size.len()).filter(|&first| !self.shape()[first..].contains(&0));
        let Some(first) = first.filter(|_| !size.contains(&0)) else {
            let got = format!("{:?} and a size of {size:?}", self.shape());
            return Err(Error::shape(
                OP,
                "a length from 1 on for each of the last axes, before and after",
                got,
            ));
        };
        self.home().check_tensor(OP, &[&self.shape()[..first], size].concat(), self.dtype())?;
        let mut y = self.clone();
        for (i, &len) in size.iter().enumerate().rev() {
            y = y.resized(first + i, len, factors.get(i).copied().flatten(), mode, align_corners)?;
        }
        y.to(self.dtype())
    }

    /// Places are computed in f32, as PyTorch's are. A weighted sum is left in f32.
    fn resized(
        &self,
        axis: usize,
        len: usize,
        factor: Option<f64>,
        mode: Interpolation,
        align_corners: bool,
    ) -> Result<Self> {
        let last = (self.shape()[axis] - 1) as f32;
        let step = factor.map_or((last + 1.0) / len as f32, |factor| (1.0 / factor) as f32);
        let place = |i: usize| match mode {
            Interpolation::Nearest => i as f32 * step,
            Interpolation::NearestExact => (i as f32 + 0.5) * step,
            _ if align_corners => i as f32 * (last / (len - 1).max(1) as f32),
            Interpolation::Linear => ((i as f32 + 0.5) * step - 0.5).max(0.0),
            Interpolation::Cubic => (i as f32 + 0.5) * step - 0.5,
        };
        let neighbours = |tap: f32| {
            let places: Vec<_> = (0..len).map(|i| (place(i).floor() + tap).clamp(0.0, last) as u32).collect();
            self.index_select(axis as isize, &self.home().indices(&places, &[len])?)
        };
        let (taps, weight): (&[f32], fn(f32) -> f32) = match mode {
            Interpolation::Nearest | Interpolation::NearestExact => return neighbours(0.0),
            Interpolation::Linear => (&[0.0, 1.0], |distance| 1.0 - distance),
            Interpolation::Cubic => (&[-1.0, 0.0, 1.0, 2.0], cubic),
        };
        let mut shape = vec![1; self.dim() - axis];
        shape[0] = len;
        let mut sum = None;
        for &tap in taps {
            let weights: Vec<_> =
                (0..len).map(|i| weight((place(i) - place(i).floor() - tap).abs())).collect();
            let term = neighbours(tap)?.mul(self.home().with_dtype(DType::F32).tensor(&weights, &shape)?)?;
            sum = Some(sum.map_or(Ok(term.clone()), |sum: Self| sum.add(term))?);
        }
        Ok(sum.expect("there is a tap"))
    }
}

/// Keys's kernel, with PyTorch's constant.
fn cubic(distance: f32) -> f32 {
    const A: f32 = -0.75;
    match distance {
        ..=1.0 => ((A + 2.0) * distance - (A + 3.0)) * distance * distance + 1.0,
        _ => ((A * distance - 5.0 * A) * distance + 8.0 * A) * distance - 4.0 * A,
    }
}
