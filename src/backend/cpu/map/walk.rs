//! Reads and writes the strided slots of `map`.

use std::ops::Range;

use crate::backend::cpu::view::Input;
use crate::kernels::Walk;

/// Cuts results `start..start + len` into runs along the innermost axis. For each, `visit` gets its range
/// counted from `start`, and where `slot` has its first value.
#[inline]
pub(super) fn runs(
    p: &Walk,
    slot: usize,
    start: usize,
    len: usize,
    mut visit: impl FnMut(Range<usize>, usize),
) {
    let strides = &p.strides[slot];
    let rank = p.rank as usize;
    let mut position = [0; 8];
    let mut rest = start as u32;
    let mut at = p.offsets[slot];
    for axis in 0..rank {
        position[axis] = rest % p.lens[axis];
        rest /= p.lens[axis];
        at += position[axis] * strides[axis];
    }
    let mut done = 0;
    while done < len {
        let run = (len - done).min((p.lens[0] - position[0]) as usize);
        visit(done..done + run, at as usize);
        done += run;
        // Back to the row's start, then on to the next row.
        at -= std::mem::take(&mut position[0]) * strides[0];
        for axis in 1..rank {
            if position[axis] + 1 < p.lens[axis] {
                position[axis] += 1;
                at += strides[axis];
                break;
            }
            at -= std::mem::take(&mut position[axis]) * strides[axis];
        }
    }
}

/// Fills `into` with what input `slot` gives to the results from `start` on: floats as f32, integers as they are.
pub(super) fn load(p: &Walk, slot: usize, x: &Input, start: usize, into: &mut [u32]) {
    let stride = p.strides[slot][0] as usize;
    runs(p, slot, start, into.len(), |range, at| {
        if x.dtype.is_float() {
            x.load_strided(at, stride, bytemuck::cast_slice_mut(&mut into[range]));
        } else {
            into[range].iter_mut().enumerate().for_each(|(i, value)| *value = x.raw(at + i * stride));
        }
    });
}
