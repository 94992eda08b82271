//! Normalisation of rows, and the gradients of what works row by row.

use std::sync::Mutex;

use fearless_simd::{Level, dispatch};

use super::math::{dot, exp};
use super::threads::grain;
use super::view::{Input, Output};
use crate::base::lock;
use crate::kernels::{Norm, RowOp};

/// Gives the factor that it found.
pub(super) fn normalize(level: Level, row: &mut [f32], weight: &[f32], eps: f32) -> f32 {
    dispatch!(level, simd => {
        let scale = 1.0 / (dot(simd, row, row) / row.len() as f32 + eps).sqrt();
        for (value, weight) in row.iter_mut().zip(weight) {
            *value = *value * scale * weight;
        }
        scale
    })
}

/// Subtracts the mean, and gives it. It is taken of the distances from the first value, so that a row far from zero
/// loses no digits.
fn center(level: Level, row: &mut [f32], ones: &[f32]) -> f32 {
    dispatch!(level, simd => {
        let origin = row[0];
        row.iter_mut().for_each(|value| *value -= origin);
        let mean = dot(simd, row, ones) / row.len() as f32;
        row.iter_mut().for_each(|value| *value -= mean);
        origin + mean
    })
}

/// Fills each row of `y` with what `compute` makes of that row of `x`. It also gets where the row starts.
pub(super) fn for_rows(p: &Norm, x: Input, mut y: Output, compute: &(dyn Fn(usize, &mut [f32]) + Sync)) {
    let len = p.len as usize;
    y.for_chunks(p.rows as usize * len, grain(len) * len, |start, mut y| {
        let mut row = vec![0.0; len];
        for at in (0..y.len()).step_by(len) {
            x.load(start + at, &mut row);
            compute(start + at, &mut row);
            y.store(at, &row);
        }
    });
}

pub(super) fn rms_norm(p: &Norm, x: Input, weight: Input, y: Output) {
    let weight = weight.to_vec(0, p.len as usize);
    for_rows(p, x, y, &|_, row| _ = normalize(x.level, row, &weight, p.eps));
}

pub(super) fn layer_norm(
    p: &Norm,
    x: Input,
    weight: Option<Input>,
    bias: Option<Input>,
    y: Output,
    stats: Option<Output>,
) {
    let len = p.len as usize;
    let ones = vec![1.0; len];
    let weight = weight.map_or_else(|| ones.clone(), |weight| weight.to_vec(0, len));
    let bias = bias.map(|bias| bias.to_vec(0, len));
    let stats = stats.map(Mutex::new);
    for_rows(p, x, y, &|start, row| {
        let mean = center(x.level, row, &ones);
        let factor = normalize(x.level, row, &weight, p.eps);
        if let Some(stats) = &stats {
            lock(stats).store(start / len * 2, &[mean, factor]);
        }
        if let Some(bias) = &bias {
            row.iter_mut().zip(bias).for_each(|(value, bias)| *value += bias);
        }
    });
}

pub(super) fn row_grad(
    op: RowOp,
    p: &Norm,
    x: Input,
    g: Input,
    weight: Option<Input>,
    factors: Option<Input>,
    y: Output,
) {
    let len = p.len as usize;
    let ones = vec![1.0; len];
    let weight = weight.map_or_else(|| ones.clone(), |weight| weight.to_vec(0, len));
    for_rows(p, g, y, &|start, g| {
        let mut values = x.to_vec(start, len);
        if op == RowOp::LayerNorm {
            center(x.level, &mut values, &ones);
        }
        dispatch!(x.level, simd => {
            g.iter_mut().zip(&weight).for_each(|(g, weight)| *g *= weight);
            let total = dot(simd, g, &ones);
            let along = dot(simd, g, &values);
            let scale = match factors {
                Some(factors) => factors.get(start / len),
                None => 1.0 / (dot(simd, &values, &values) / len as f32 + p.eps).sqrt(),
            };
            let mean = if op == RowOp::LayerNorm { total / len as f32 } else { 0.0 };
            let slope = along * scale / len as f32;
            let pairs = g.iter_mut().zip(&values);
            match op {
                RowOp::Softmax => pairs.for_each(|(g, x)| *g = (*g - along) * x),
                RowOp::LogSoftmax => pairs.for_each(|(g, &x)| *g -= exp(x) * total),
                RowOp::LayerNorm | RowOp::RmsNorm => pairs.for_each(|(g, x)| *g = (*g - mean - x * scale * slope) * scale),
            }
        });
    });
}
