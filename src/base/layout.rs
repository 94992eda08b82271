//! Shapes and strides: where each value of a tensor lies in its buffer.

use std::iter::repeat_n;

use crate::base::{Error, Result};

/// The most axes that a tensor may have.
pub(crate) const MAX_RANK: usize = 8;

/// A number for each axis. Decoding makes a tensor for every dispatch, so a few axes take no allocation.
type Axes = smallvec::SmallVec<[usize; 4]>;

/// A view of a buffer. Offset and strides count values, not bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub shape: Axes,
    pub strides: Axes,
    pub offset: usize,
}

/// The number of values in `shape`. Kernels index with u32, so a shape past that is refused, even an empty one.
pub(crate) fn checked_len(op: &'static str, shape: &[usize]) -> Result<usize> {
    if shape.len() > MAX_RANK {
        return Err(Error::shape(op, format!("at most {MAX_RANK} axes"), shape.len()));
    }
    let volume = shape.iter().try_fold(1_usize, |volume, &len| volume.checked_mul(len.max(1)));
    match volume {
        Some(volume) if volume <= i32::MAX as usize => Ok(shape.iter().product()),
        _ => Err(Error::shape(op, "fewer than 2^31 values", format!("{shape:?}"))),
    }
}

/// Resolves an axis that may count from the end.
pub(crate) fn resolve_axis(op: &'static str, axis: isize, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { rank.checked_add_signed(axis) } else { Some(axis as usize) };
    resolved.filter(|&axis| axis < rank).ok_or_else(|| match rank {
        0 => Error::axis(op, "a tensor with an axis", format!("a scalar and axis {axis}")),
        _ => Error::axis(op, format!("an axis from -{rank} to {}", rank - 1), axis),
    })
}

/// The shape that two shapes broadcast to, by NumPy's rules.
pub(crate) fn broadcast(op: &'static str, a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (len, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *len == 1 {
            *len = other;
        } else if other != 1 && other != *len {
            return Err(Error::shape(op, "shapes that broadcast", format!("{a:?} and {b:?}")));
        }
    }
    Ok(shape)
}

/// `shape` as [outer, length of `axis`, inner].
pub(crate) fn around(shape: &[usize], axis: usize) -> [usize; 3] {
    [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
}

impl Layout {
    /// Row-major from the start of the buffer.
    pub fn contiguous(shape: &[usize]) -> Self {
        let mut strides: Axes = repeat_n(1, shape.len()).collect();
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis];
        }
        Self { shape: shape.into(), strides, offset: 0 }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the values follow each other in row-major order, from any offset.
    pub fn is_dense(&self) -> bool {
        self.len() <= 1 || self.merged_stride(0..self.shape.len()) == Some(1)
    }

    /// Whether several values lie in one place, as those of an expanded view do.
    pub fn repeats(&self) -> bool {
        self.len() > 0 && self.shape.iter().zip(&self.strides).any(|(&len, &stride)| len > 1 && stride == 0)
    }

    /// The stride of `axes` taken as one axis, if they can be. Axes of length one do not count.
    pub fn merged_stride(&self, axes: std::ops::Range<usize>) -> Option<usize> {
        let mut axes = axes.rev().filter(|&axis| self.shape[axis] != 1);
        let Some(innermost) = axes.next() else { return Some(0) };
        let mut expected = self.strides[innermost] * self.shape[innermost];
        for axis in axes {
            if self.strides[axis] != expected {
                return None;
            }
            expected *= self.shape[axis];
        }
        Some(self.strides[innermost])
    }

    /// Repeats the values along new axes and axes of length one. `shape` must be a broadcast of this shape.
    pub fn expanded(&self, shape: &[usize]) -> Self {
        let mut strides: Axes = repeat_n(0, shape.len() - self.shape.len()).collect();
        strides.extend(
            self.shape.iter().zip(&self.strides).map(|(&len, &step)| if len == 1 { 0 } else { step }),
        );
        Self { shape: shape.into(), strides, offset: self.offset }
    }

    pub fn permuted(&self, axes: &[usize]) -> Self {
        let pick = |from: &[usize]| axes.iter().map(|&axis| from[axis]).collect();
        Self { shape: pick(&self.shape), strides: pick(&self.strides), offset: self.offset }
    }

    /// The reverse of `permuted`.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn unpermuted(&self, axes: &[usize]) -> Self {
        let mut layout = self.clone();
        for (from, &to) in axes.iter().enumerate() {
            layout.shape[to] = self.shape[from];
            layout.strides[to] = self.strides[from];
        }
        layout
    }

    pub fn narrowed(&self, axis: usize, start: usize, len: usize) -> Self {
        let mut layout = self.clone();
        layout.shape[axis] = len;
        layout.offset = if layout.len() == 0 { 0 } else { self.offset + start * self.strides[axis] };
        layout
    }
}
