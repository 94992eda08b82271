//! Makes a tensor from nothing.

use super::view::Output;
use crate::base::threefry::{random_bits, unit_interval};
use crate::kernels::{Fill, FillOp};

pub(super) fn fill(op: FillOp, p: &Fill, mut y: Output) {
    let a = f32::from_bits(p.a);
    let b = f32::from_bits(p.b);
    let len = p.len as usize;
    let mut by_pairs = |pair: &(dyn Fn([f32; 2]) -> [f32; 2] + Sync)| {
        y.for_blocks(len, |start, block| {
            for (i, values) in (start as u32 / 2..).zip(block.chunks_mut(2)) {
                let uniform = random_bits([p.seed_low, p.seed_high], 0, i).map(unit_interval);
                values.iter_mut().zip(pair(uniform)).for_each(|(value, drawn)| *value = drawn);
            }
        });
    };
    match op {
        FillOp::Uniform => by_pairs(&|pair| pair.map(|u| (a + u * b).min(p.ceiling))),
        FillOp::Normal => by_pairs(&|[u, v]| {
            // Box and Muller: two uniform numbers give two normal ones.
            let radius = (-2.0 * (1.0 - u).ln()).sqrt();
            let (sin, cos) = (std::f32::consts::TAU * v).sin_cos();
            [cos, sin].map(|wave| a + radius * wave * b)
        }),
        FillOp::Full if y.dtype.is_packed() => bytemuck::cast_slice_mut(y.bytes)[..len].fill(p.a as u16),
        FillOp::Full => bytemuck::cast_slice_mut(y.bytes)[..len].fill(p.a),
        FillOp::Arange if !y.dtype.is_float() => {
            (0..p.len).for_each(|i| y.put(i as usize, p.a.wrapping_add(i.wrapping_mul(p.b))));
        }
        FillOp::Arange => y.for_blocks(len, |start, block| {
            block.iter_mut().zip(start..).for_each(|(value, i)| *value = a + i as f32 * b);
        }),
    }
}
