//! Sorts each row.

use super::threads::grain;
use super::view::{Input, Output};
use crate::base::DType;
use crate::base::dtype::ordered;
use crate::kernels::Sort;

/// A key with its place below it is unique, so any sort of such pairs is stable, and needs no earlier pass.
pub(super) fn sort(p: &Sort, x: Input, _order: Option<Input>, mut y: Output) {
    let len = p.len as usize;
    let key = |at: usize| match x.dtype {
        DType::U32 => x.raw(at),
        DType::I32 => x.raw(at) ^ (1 << 31),
        _ => ordered(x.get(at)),
    };
    let flip = if p.descending == 0 { 0 } else { u32::MAX };
    y.for_chunks(p.rows as usize * len, grain(len * 16) * len, |start, mut y| {
        for first in (0..y.len()).step_by(len) {
            let mut pairs: Vec<_> = (0..p.len).map(|i| (key(start + first + i as usize) ^ flip, i)).collect();
            pairs.chunks_mut(p.run as usize).for_each(<[(u32, u32)]>::sort_unstable);
            for (at, (_, place)) in (first..).zip(pairs) {
                y.put(at, place);
            }
        }
    });
}
