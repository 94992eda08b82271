//! The axes of a reduction, and how several become one.

use crate::base::layout::resolve_axis;
use crate::base::{Error, Result};
use crate::tensor::Tensor;

/// What a reduction runs along: an axis, an array of axes, or `None` for all of them.
#[derive(Clone, Debug)]
pub struct Axes(Option<Vec<isize>>);

impl From<isize> for Axes {
    fn from(axis: isize) -> Self {
        Self(Some(vec![axis]))
    }
}

impl From<Option<isize>> for Axes {
    fn from(axis: Option<isize>) -> Self {
        Self(axis.map(|axis| vec![axis]))
    }
}

impl From<&[isize]> for Axes {
    fn from(axes: &[isize]) -> Self {
        Self(Some(axes.to_vec()))
    }
}

impl<const N: usize> From<[isize; N]> for Axes {
    fn from(axes: [isize; N]) -> Self {
        Self(Some(axes.to_vec()))
    }
}

impl Axes {
    /// What a reduction leaves of `shape`. With `keepdim`, these axes stay, with length one.
    pub(crate) fn shape_after(&self, op: &'static str, shape: &[usize], keepdim: bool) -> Result<Vec<usize>> {
        let left = |(&len, reduced): (&usize, bool)| if reduced { keepdim.then_some(1) } else { Some(len) };
        Ok(shape.iter().zip(self.mask(op, shape.len())?).filter_map(left).collect())
    }

    /// For each axis of a tensor of `rank`, whether it is one of these.
    fn mask(&self, op: &'static str, rank: usize) -> Result<Vec<bool>> {
        let Some(axes) = &self.0 else { return Ok(vec![true; rank]) };
        let mut mask = vec![false; rank];
        for &axis in axes {
            if std::mem::replace(&mut mask[resolve_axis(op, axis, rank)?], true) {
                return Err(Error::axis(op, "each axis once", format!("{axes:?}")));
            }
        }
        if axes.is_empty() { Err(Error::axis(op, "an axis", "an empty list")) } else { Ok(mask) }
    }
}

impl Tensor {
    /// This tensor with `axes` merged into one, and that axis; or as it is, with `None`, to reduce all values. The
    /// other axes keep their order. It is a copy if the merged axes are not neighbours.
    pub(crate) fn merged(&self, op: &'static str, axes: &Axes) -> Result<(Self, Option<usize>)> {
        let mask = axes.mask(op, self.dim())?;
        let (chosen, kept): (Vec<_>, Vec<_>) = (0..self.dim()).partition(|&axis| mask[axis]);
        let at = match chosen[..] {
            _ if axes.0.is_none() => return Ok((self.clone(), None)),
            [axis] => return Ok((self.clone(), Some(axis))),
            _ => chosen[chosen.len() - 1] + 1 - chosen.len(),
        };
        let order: Vec<_> =
            [&kept[..at], &chosen, &kept[at..]].concat().iter().map(|&axis| axis as isize).collect();
        let mut shape: Vec<_> = kept.iter().map(|&axis| self.shape()[axis]).collect();
        shape.insert(at, chosen.iter().map(|&axis| self.shape()[axis]).product());
        Ok((self.permute(&order)?.reshape(&shape)?, Some(at)))
    }
}
