//! Joins, splits and pads tensors, and writes into their parts. Moves keep every bit.

use crate::base::layout::resolve_axis;
use crate::base::{Error, Result};
use crate::tensor::{Rules, Tensor};

/// What [`Tensor::pad`] adds.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Padding {
    /// This value.
    Constant(f64),
    /// The mirror image, without the value at the edge.
    Reflect,
    /// The value at the edge.
    Replicate,
    /// The values from the other end.
    Circular,
}

/// Joining, splitting and padding.
impl Tensor {
    /// Joins this tensor and `others` along `axis`. Their other axes must be equal.
    pub fn cat(&self, others: &[&Self], axis: isize) -> Result<Self> {
        let axis = resolve_axis("cat", axis, self.dim())?;
        let mut shape = self.shape().to_vec();
        let mut dtype = self.dtype();
        for other in others {
            if !self.is_alike(other, axis) {
                return Err(other.wrong_shape("cat", format!("{:?} but for axis {axis}", self.shape())));
            }
            shape[axis] = shape[axis].saturating_add(other.shape()[axis]);
            dtype = dtype.promote(other.dtype());
        }
        let y = Self::empty("cat", self.home(), &shape, dtype)?;
        let mut rules = Rules::default();
        let mut start = 0;
        for part in std::iter::once(self).chain(others.iter().copied()) {
            let len = part.shape()[axis];
            y.paste("cat", part, axis, start)?;
            rules = rules.on(part, move |g| Ok(g.narrow(axis, start, len)));
            start += len;
        }
        Ok(rules.attach(y))
    }

    /// Joins `tensors`, which have one shape, along a new `axis`.
    pub fn stack(tensors: &[&Self], axis: isize) -> Result<Self> {
        let first = tensors.first().ok_or_else(|| Error::argument("stack", "a tensor", "none"))?;
        let axis = resolve_axis("stack", axis, first.dim() + 1)? as isize;
        let mut parts = Vec::new();
        for tensor in tensors {
            if tensor.shape() != first.shape() {
                return Err(tensor.wrong_shape("stack", format!("tensors of shape {:?}", first.shape())));
            }
            parts.push(tensor.unsqueeze(axis)?);
        }
        Self::join(&parts, axis)
    }

    /// Views of `size` along `axis`, of which the last may be shorter.
    pub fn split(&self, size: usize, axis: isize) -> Result<Vec<Self>> {
        let axis = resolve_axis("split", axis, self.dim())?;
        let len = self.shape()[axis];
        if size == 0 {
            return Err(Error::argument("split", "a size from 1 on", size));
        }
        Ok((0..len.max(1))
            .step_by(size)
            .map(|start| self.narrow(axis, start, size.min(len - start)))
            .collect())
    }

    /// Adds values before and after some axes. As in PyTorch, `widths` has a pair for the last axis, then one for
    /// the axis before it, and so on.
    pub fn pad(&self, widths: &[usize], padding: Padding) -> Result<Self> {
        let (pairs, odd) = widths.as_chunks::<2>();
        if !odd.is_empty() || pairs.len() > self.dim() {
            let expected = format!("a pair of widths for each of up to {} axes", self.dim());
            return Err(Error::argument("pad", expected, format!("{widths:?}")));
        }
        let mut padded = self.clone();
        for (axis, &widths) in (0..self.dim()).rev().zip(pairs).filter(|(_, widths)| **widths != [0, 0]) {
            padded = padded.padded(axis, widths, padding)?;
        }
        Ok(padded)
    }

    fn padded(&self, axis: usize, [before, after]: [usize; 2], padding: Padding) -> Result<Self> {
        let len = self.shape()[axis];
        let mut shape = self.shape().to_vec();
        shape[axis] = before.saturating_add(len).saturating_add(after);
        let reach = before.max(after);
        let last = len as isize - 1;
        let source: &dyn Fn(isize) -> isize = match padding {
            Padding::Constant(value) => {
                return self.device().full(&shape, value)?.slice_scatter(
                    axis as isize,
                    before as isize,
                    self,
                );
            }
            Padding::Reflect if reach < len => &|at| last - (last - at.abs()).abs(),
            Padding::Replicate if len > 0 => &|at| at.clamp(0, last),
            Padding::Circular if reach <= len => &|at| at.rem_euclid(last + 1),
            _ => return Err(self.wrong_shape("pad", format!("enough values on axis {axis} to add {reach}"))),
        };
        self.home().check_tensor("pad", &shape, self.dtype())?;
        let places: Vec<_> = (0..shape[axis]).map(|i| source(i as isize - before as isize) as u32).collect();
        self.index_select(axis as isize, &self.home().indices(&places, &[places.len()])?)
    }

    /// This tensor with `values` in place of its slice along `axis` from `start` on. It is what
    /// `x[start:] = values` gives in PyTorch, gradient included.
    pub fn slice_scatter(&self, axis: isize, start: isize, values: &Self) -> Result<Self> {
        const OP: &str = "slice_scatter";
        let axis = resolve_axis(OP, axis, self.dim())?;
        self.expect_alike(OP, "values", values, axis)?;
        let room = self.shape()[axis];
        let len = values.shape()[axis];
        let first = if start < 0 { room.checked_add_signed(start) } else { Some(start as usize) };
        let Some(first) = first.filter(|first| first + len <= room) else {
            return Err(Error::argument(OP, format!("a start that fits {len} values in {room}"), start));
        };
        let y = self.copied(OP, self.dtype().promote(values.dtype()))?;
        y.paste(OP, values, axis, first)?;
        let shape = values.shape().to_vec();
        let rules = Rules::default()
            .on(self, move |g| g.slice_scatter(axis as isize, start, &g.device().zeros(&shape)?))
            .on(values, move |g| Ok(g.narrow(axis, first, len)));
        Ok(rules.attach(y))
    }

    /// Overwrites this tensor in place with `source`, which is broadcast and cast. If this is a view, the tensor
    /// that it came from changes too. It has no gradient: inside a graph, use [`slice_scatter`](Self::slice_scatter).
    pub fn copy_from(&self, source: &Self) -> Result<()> {
        const OP: &str = "copy_from";
        if self.records_gradient() || source.records_gradient() {
            let expected = "tensors outside the graph (`detach` them, or use `slice_scatter`)";
            return Err(Error::argument(OP, expected, "one that needs a gradient"));
        }
        if self.layout().repeats() {
            return Err(Error::argument(OP, "a tensor with a place for each value", "an expanded view"));
        }
        // The two may overlap, and a kernel cannot read and write one buffer.
        let source =
            if self.shares_buffer(source) { source.copied(OP, source.dtype())? } else { source.detach() };
        self.overwrite(OP, &source.expand(self.shape())?)?;
        self.mark_changed();
        Ok(())
    }

    /// Joins a list that is not empty.
    pub(crate) fn join(parts: &[Self], axis: isize) -> Result<Self> {
        match parts {
            [only] => Ok(only.clone()),
            _ => parts[0].cat(&parts[1..].iter().collect::<Vec<_>>(), axis),
        }
    }

    /// Writes `part` into this new tensor from `start` on along `axis`.
    pub(crate) fn paste(&self, op: &'static str, part: &Self, axis: usize, start: usize) -> Result<()> {
        self.view(self.layout().narrowed(axis, start, part.shape()[axis])).overwrite(op, part)
    }

    /// Whether `other` has this shape, but for `axis`.
    fn is_alike(&self, other: &Self, axis: usize) -> bool {
        other.dim() == self.dim() && (0..self.dim()).all(|i| i == axis || other.shape()[i] == self.shape()[i])
    }

    pub(super) fn expect_alike(&self, op: &'static str, what: &str, other: &Self, axis: usize) -> Result<()> {
        if self.is_alike(other, axis) {
            return Ok(());
        }
        Err(other.wrong_shape(op, format!("{what} {:?} but for axis {axis}", self.shape())))
    }
}
