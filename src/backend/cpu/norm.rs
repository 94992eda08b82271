//! Normalisation of rows.

use fearless_simd::{Level, dispatch};

use super::math::dot;
use super::threads::grain;
use super::view::{Input, Output};
use crate::kernels::Norm;

pub(super) fn normalize(level: Level, row: &mut [f32], weight: &[f32], eps: f32) {
    dispatch!(level, simd => {
        let scale = 1.0 / (dot(simd, row, row) / row.len() as f32 + eps).sqrt();
        for (value, weight) in row.iter_mut().zip(weight) {
            *value = *value * scale * weight;
        }
    });
}

pub(super) fn rms_norm(p: &Norm, x: Input, weight: Input, mut y: Output) {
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

/// The mean is taken of the distances from a row's first value, so that a row far from zero loses no digits.
pub(super) fn layer_norm(p: &Norm, x: Input, weight: Option<Input>, bias: Option<Input>, mut y: Output) {
    let len = p.len as usize;
    let ones = vec![1.0; len];
    let weight = weight.map_or_else(|| ones.clone(), |weight| weight.to_vec(0, len));
    let bias = bias.map(|bias| bias.to_vec(0, len));
    y.for_chunks(p.rows as usize * len, grain(len) * len, |start, mut y| {
        let mut row = vec![0.0; len];
        for at in (0..y.len()).step_by(len) {
            x.load(start + at, &mut row);
            dispatch!(x.level, simd => {
                let origin = row[0];
                row.iter_mut().for_each(|value| *value -= origin);
                let mean = dot(simd, &row, &ones) / len as f32;
                row.iter_mut().for_each(|value| *value -= mean);
            });
            normalize(x.level, &mut row, &weight, p.eps);
            if let Some(bias) = &bias {
                row.iter_mut().zip(bias).for_each(|(value, bias)| *value += bias);
            }
            y.store(at, &row);
        }
    });
}
