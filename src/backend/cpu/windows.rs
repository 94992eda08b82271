//! Unfolds the sliding windows of images, and folds them back.

use super::view::{Input, Output};
use crate::kernels::Windows;

/// Calls `visit` for each run of one unfolded plane that is not padding: with its start, its length and its first
/// pixel. The pixels of a run are a stride apart.
fn runs(p: &Windows, visit: &mut dyn FnMut(usize, usize, usize)) {
    // Padding wraps around to a large number, and so falls outside.
    let along = |axis: usize, tap: u32, window: u32| {
        let at = (window * p.stride[axis] + tap * p.dilation[axis]).wrapping_sub(p.padding[axis]);
        (at < p.size[axis]).then_some(at)
    };
    for tap in 0..p.kernel[0] * p.kernel[1] {
        let mut inside =
            (0..p.out[1]).filter_map(|window| Some((window, along(1, tap % p.kernel[1], window)?)));
        let Some((first, column)) = inside.next() else { continue };
        let len = 1 + inside.count();
        for window in 0..p.out[0] {
            if let Some(row) = along(0, tap / p.kernel[1], window) {
                let start = (tap * p.out[0] + window) * p.out[1] + first;
                visit(start as usize, len, (row * p.size[1] + column) as usize);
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
    let stride = p.stride[1] as usize;
    y.for_chunks(p.planes as usize * unfolded, unfolded, |start, mut y| {
        let plane = start / unfolded * pixels;
        let mut done = 0;
        runs(p, &mut |at, len, pixel| {
            (done..at).for_each(|at| y.put(at, p.fill));
            y.copy_strided([at, 1], &x, [plane + pixel, stride], len);
            done = at + len;
        });
        (done..unfolded).for_each(|at| y.put(at, p.fill));
    });
}

pub(super) fn fold(p: &Windows, x: Input, mut y: Output) {
    let (pixels, unfolded) = plane_lens(p);
    y.for_chunks(p.planes as usize * pixels, pixels, |start, mut y| {
        let plane = start / pixels * unfolded;
        let mut sums = vec![0.0; pixels];
        let mut scratch = vec![0.0; p.out[1] as usize];
        runs(p, &mut |at, len, pixel| {
            let terms = x.read(plane + at, &mut scratch[..len]);
            sums[pixel..]
                .iter_mut()
                .step_by(p.stride[1] as usize)
                .zip(terms)
                .for_each(|(sum, term)| *sum += term);
        });
        y.store(0, &sums);
    });
}
