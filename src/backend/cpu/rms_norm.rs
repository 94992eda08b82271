//! RMS normalisation of rows.

use fearless_simd::{Level, dispatch};

use super::math::dot;
use super::threads::grain;
use super::view::{Input, Output};
use crate::kernels::RmsNorm;

pub(super) fn normalize(level: Level, row: &mut [f32], weight: &[f32], eps: f32) {
    dispatch!(level, simd => {
        let scale = 1.0 / (dot(simd, row, row) / row.len() as f32 + eps).sqrt();
        for (value, weight) in row.iter_mut().zip(weight) {
            *value = *value * scale * weight;
        }
    });
}

pub(super) fn rms_norm(p: &RmsNorm, x: Input, weight: Input, mut y: Output) {
    let len = p.len as usize;
    let weight = weight.to_vec(0, len);
    y.for_chunks(p.rows as usize * len, grain(len) * len, |start, mut y| {
        let mut row = vec![0.0; len];
        for at in (0..y.len()).step_by(len) {
            x.load(start + at, &mut row);
            normalize(x.level, &mut row, &weight, p.eps);
            y.store(at, &row);
        }
    });
}
