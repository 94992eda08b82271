//! Kernels that rearrange values.

use super::threads::grain;
use super::view::{Input, Output};
use crate::kernels::{Paste, Walk, Windows};

/// Cuts results `start..start + len` into runs along the innermost axis. For each, `visit` gets its range
/// counted from `start`, and where `input` has its first value.
#[inline]
pub(super) fn runs(
    p: &Walk,
    input: usize,
    start: usize,
    len: usize,
    mut visit: impl FnMut(std::ops::Range<usize>, usize),
) {
    let axes = p.axes();
    let mut position = [0; 8];
    let mut rest = start as u32;
    let mut at = p.offsets[input];
    for (position, axis) in position.iter_mut().zip(axes) {
        (*position, rest) = (rest % axis[3], rest / axis[3]);
        at += *position * axis[input];
    }
    let mut done = 0;
    while done < len {
        let run = (len - done).min((axes[0][3] - position[0]) as usize);
        visit(done..done + run, at as usize);
        done += run;
        // Back to the row's start, then on to the next row.
        at -= std::mem::take(&mut position[0]) * axes[0][input];
        for (position, axis) in position.iter_mut().zip(axes).skip(1) {
            if *position + 1 < axis[3] {
                *position += 1;
                at += axis[input];
                break;
            }
            at -= std::mem::take(position) * axis[input];
        }
    }
}

/// Fills `into` with what `x`, which is input number `input`, gives to the results from `start` on.
pub(super) fn load(p: &Walk, input: usize, x: &Input, start: usize, into: &mut [f32]) {
    let stride = p.axes[0][input] as usize;
    runs(p, input, start, into.len(), |range, at| x.load_strided(at, stride, &mut into[range]));
}

pub(super) fn copy(p: &Walk, x: Input, mut y: Output) {
    if x.dtype != y.dtype {
        return y.for_blocks(p.len as usize, |start, block| load(p, 0, &x, start, block));
    }
    let stride = p.axes[0][0] as usize;
    y.for_chunks(p.len as usize, grain(1), |start, mut y| {
        runs(p, 0, start, y.len(), |range, at| match stride {
            1 => y.copy(range.start, &x, at, range.len()),
            _ => range.enumerate().for_each(|(i, to)| y.put(to, x.raw(at + i * stride))),
        });
    });
}

pub(super) fn paste(p: &Paste, x: Input, mut y: Output) {
    let [rows, len, start, stride] = [p.rows, p.len, p.start, p.stride].map(|n| n as usize);
    for row in 0..rows {
        y.copy(row * stride + start, &x, row * len, len);
    }
}

/// Calls `visit` for each value of one unfolded plane in turn, with its pixel unless it is padding.
fn taps(p: &Windows, mut visit: impl FnMut(usize, Option<usize>)) {
    let along = |axis: usize, tap: u32, window: u32| {
        let padded = window * p.stride[axis] + tap * p.dilation[axis];
        padded.checked_sub(p.padding[axis]).filter(|&at| at < p.size[axis])
    };
    let mut index = 0;
    for tap in 0..p.kernel[0] * p.kernel[1] {
        let tap_row = tap / p.kernel[1];
        let tap_column = tap % p.kernel[1];
        for row in (0..p.out[0]).map(|window| along(0, tap_row, window)) {
            for column in (0..p.out[1]).map(|window| along(1, tap_column, window)) {
                visit(index, row.zip(column).map(|(row, column)| (row * p.size[1] + column) as usize));
                index += 1;
            }
        }
    }
}

/// The values in one plane of the image, and in one unfolded plane.
fn plane_lens(p: &Windows) -> (usize, usize) {
    ((p.size[0] * p.size[1]) as usize, (p.kernel[0] * p.kernel[1] * p.out[0] * p.out[1]) as usize)
}

pub(super) fn unfold(p: &Windows, x: Input, mut y: Output) {
    let (pixels, unfolded) = plane_lens(p);
    y.for_chunks(p.planes as usize * unfolded, unfolded, |start, mut y| {
        let plane = start / unfolded * pixels;
        taps(p, |index, pixel| y.put(index, pixel.map_or(p.fill, |pixel| x.raw(plane + pixel))));
    });
}

pub(super) fn fold(p: &Windows, x: Input, mut y: Output) {
    let (pixels, unfolded) = plane_lens(p);
    y.for_chunks(p.planes as usize * pixels, pixels, |start, mut y| {
        let plane = start / pixels * unfolded;
        let mut sums = vec![0.0; pixels];
        taps(p, |index, pixel| pixel.into_iter().for_each(|pixel| sums[pixel] += x.get(plane + index)));
        y.store(0, &sums);
    });
}
