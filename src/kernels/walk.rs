//! Builds the parameters by which `map` finds each value of its strided inputs and output.

use super::{MAP_INPUTS, Walk};
use crate::base::layout::Layout;

impl Walk {
    /// The output's place among the offsets and strides.
    pub const OUTPUT: usize = MAP_INPUTS;

    /// Walks the shape of `output`, which each input has too, merging the axes that all of them allow.
    pub fn new<'a>(inputs: impl IntoIterator<Item = &'a Layout>, output: &'a Layout) -> Self {
        let mut layouts = [None; MAP_INPUTS + 1];
        for (slot, input) in layouts.iter_mut().zip(inputs) {
            *slot = Some(input);
        }
        layouts[Self::OUTPUT] = Some(output);
        let mut walk = Self { len: output.len() as u32, rank: 1, ..Self::default() };
        walk.lens[0] = 1;
        for (offset, layout) in walk.offsets.iter_mut().zip(layouts) {
            *offset = layout.map_or(0, |layout| layout.offset as u32);
        }
        for (axis, &len) in output.shape.iter().enumerate().rev().filter(|&(_, &len)| len != 1) {
            let next = layouts.map(|layout| layout.map_or(0, |layout| layout.strides[axis] as u32));
            let mut last = walk.rank as usize - 1;
            let follows = |(strides, &next): (&[u32; 8], &u32)| {
                strides[last].checked_mul(walk.lens[last]) == Some(next)
            };
            if walk.lens[last] != 1 {
                if walk.strides.iter().zip(&next).all(follows) {
                    walk.lens[last] *= len as u32;
                    continue;
                }
                walk.rank += 1;
                last += 1;
            }
            walk.lens[last] = len as u32;
            for (strides, next) in walk.strides.iter_mut().zip(next) {
                strides[last] = next;
            }
        }
        walk
    }

    /// As `new`, for an output that is all of its buffer.
    pub fn filling<'a>(inputs: impl IntoIterator<Item = &'a Layout>, output: &'a Layout) -> Self {
        Self { fills: 1, ..Self::new(inputs, output) }
    }

    /// Whether four neighbouring results always lie in one row.
    pub fn has_whole_quads(&self) -> bool {
        self.rank == 1 || self.lens[0].is_multiple_of(4)
    }

    /// Whether a slot's values for four results are neighbours, from a multiple of four.
    pub fn is_aligned(&self, slot: usize) -> bool {
        let [innermost, outer @ ..] = self.strides[slot];
        let on_quads = outer.iter().chain([&self.offsets[slot]]).all(|n| n.is_multiple_of(4));
        self.has_whole_quads() && innermost == 1 && on_quads
    }

    /// Whether the output can be written four values at a time. Only a buffer's padding may be overwritten.
    pub fn stores_quads(&self) -> bool {
        self.fills != 0 || self.is_aligned(Self::OUTPUT) && self.len.is_multiple_of(4)
    }
}
