//! Elementwise ops: each widens a block, runs one vectorised loop over it and rounds it.

use fearless_simd::{Level, dispatch};

use super::math::{GELU_SCALE, exp, gelu_tanh_argument, log, normal_cdf, sigmoid, silu, tanh};
use super::moves::{load, runs};
use super::threads::grain;
use super::view::{BLOCK, Input, Output};
use crate::kernels::{MapOp, Walk};

pub(super) fn map(op: MapOp, p: &Walk, inputs: [Option<Input>; 3], mut y: Output) {
    y.for_chunks(p.len as usize, grain(1), |start, mut y| {
        let mut blocks = [0, 1, 2].map(|input| [f32::from_bits(p.scalars[input]); BLOCK]);
        let mut results = [0.0; BLOCK];
        for at in (0..y.len()).step_by(BLOCK) {
            let len = BLOCK.min(y.len() - at);
            for (input, (x, block)) in inputs.iter().zip(&mut blocks).enumerate() {
                match x {
                    Some(x) if p.integers != 0 => load_integers(p, input, x, start + at, &mut block[..len]),
                    Some(x) => load(p, input, x, start + at, &mut block[..len]),
                    None => {}
                }
            }
            if p.integers != 0 {
                let [a, b, c] = blocks.each_ref().map(|block| bytemuck::cast_slice(block));
                (0..len).for_each(|i| y.put(at + i, on_integers(op, a[i], b[i], c[i])));
            } else {
                on_floats(op, y.level, &blocks, &mut results[..len]);
                y.store(at, &results[..len]);
            }
        }
    });
}

/// As `load`, but the block holds each u32's own bits.
fn load_integers(p: &Walk, input: usize, x: &Input, start: usize, into: &mut [f32]) {
    let (into, stride) = (bytemuck::cast_slice_mut(into), p.axes[0][input] as usize);
    runs(p, input, start, into.len(), |range, at| {
        range.enumerate().for_each(|(i, to)| into[to] = x.raw(at + i * stride));
    });
}

fn on_integers(op: MapOp, a: u32, b: u32, c: u32) -> u32 {
    match op {
        MapOp::Eq => (a == b).into(),
        MapOp::Ne => (a != b).into(),
        MapOp::Lt => (a < b).into(),
        MapOp::Le => (a <= b).into(),
        MapOp::Where => [c, b][usize::from(a != 0)],
        _ => unreachable!("{op:?} is never run on integers"),
    }
}

/// Unlike `f32::max`, these keep a NaN.
#[inline(always)]
fn larger(a: f32, b: f32) -> f32 {
    if b > a || b.is_nan() { b } else { a }
}

#[inline(always)]
fn smaller(a: f32, b: f32) -> f32 {
    if b < a || b.is_nan() { b } else { a }
}

fn on_floats(op: MapOp, level: Level, [a, b, c]: &[[f32; BLOCK]; 3], results: &mut [f32]) {
    macro_rules! each {
        (|$a:tt, $b:tt, $c:tt| $value:expr) => {
            dispatch!(level, _ => {
                for (((result, &$a), &$b), &$c) in results.iter_mut().zip(a).zip(b).zip(c) {
                    *result = $value;
                }
            })
        };
    }
    match op {
        MapOp::Add => each!(|a, b, _| a + b),
        MapOp::Sub => each!(|a, b, _| a - b),
        MapOp::Mul => each!(|a, b, _| a * b),
        MapOp::Div => each!(|a, b, _| a / b),
        MapOp::Pow => each!(|a, b, _| a.powf(b)),
        MapOp::Maximum => each!(|a, b, _| larger(a, b)),
        MapOp::Minimum => each!(|a, b, _| smaller(a, b)),
        MapOp::MulAdd => each!(|a, b, c| a * b + c),
        MapOp::Clamp => each!(|a, b, c| smaller(larger(a, b), c)),
        MapOp::Where => each!(|a, b, c| if a != 0.0 { b } else { c }),
        MapOp::Eq => each!(|a, b, _| (a == b).into()),
        MapOp::Ne => each!(|a, b, _| (a != b).into()),
        MapOp::Lt => each!(|a, b, _| (a < b).into()),
        MapOp::Le => each!(|a, b, _| (a <= b).into()),
        MapOp::IsNan => each!(|a, _, _| a.is_nan().into()),
        MapOp::IsFinite => each!(|a, _, _| a.is_finite().into()),
        MapOp::Neg => each!(|a, _, _| -a),
        MapOp::Abs => each!(|a, _, _| a.abs()),
        MapOp::Sign => each!(|a, _, _| f32::from(a > 0.0) - f32::from(a < 0.0)),
        MapOp::Floor => each!(|a, _, _| a.floor()),
        MapOp::Ceil => each!(|a, _, _| a.ceil()),
        MapOp::Round => each!(|a, _, _| a.round_ties_even()),
        MapOp::Exp => each!(|a, _, _| exp(a)),
        MapOp::Log => each!(|a, _, _| log(a)),
        MapOp::Sqrt => each!(|a, _, _| a.sqrt()),
        MapOp::Rsqrt => each!(|a, _, _| 1.0 / a.sqrt()),
        MapOp::Sin => each!(|a, _, _| a.sin()),
        MapOp::Cos => each!(|a, _, _| a.cos()),
        MapOp::Tanh => each!(|a, _, _| tanh(a)),
        MapOp::Sigmoid => each!(|a, _, _| sigmoid(a)),
        MapOp::Silu => each!(|a, _, _| silu(a)),
        MapOp::Gelu => each!(|a, _, _| a * normal_cdf(a)),
        MapOp::GeluTanh => each!(|a, _, _| a * sigmoid(gelu_tanh_argument(a))),
        MapOp::Swiglu => each!(|a, b, _| silu(a) * b),
        MapOp::TanhGrad => each!(|a, b, _| b * 4.0 * sigmoid(2.0 * a) * sigmoid(-2.0 * a)),
        MapOp::SigmoidGrad => each!(|a, b, _| b * sigmoid(a) * sigmoid(-a)),
        MapOp::SiluGrad => each!(|a, b, _| b * sigmoid(a) * (1.0 + a * sigmoid(-a))),
        MapOp::GeluGrad => each!(|a, b, _| b * (normal_cdf(a) + a * 0.398_942_3 * exp(-0.5 * a * a))),
        MapOp::GeluTanhGrad => each!(|a, b, _| {
            let x = a.clamp(-20.0, 20.0);
            let u = gelu_tanh_argument(x);
            b * sigmoid(u) * (1.0 + x * sigmoid(-u) * GELU_SCALE * (1.0 + 0.134_145 * x * x))
        }),
        MapOp::Softmax => each!(|a, b, c| exp(a - b) / c),
        MapOp::LogSoftmax => each!(|a, b, c| a - b - log(c)),
    }
}
