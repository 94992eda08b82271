//! Elementwise ops. Each is one vectorised loop, which runs on the tensors where they lie if it can.

use std::sync::atomic::AtomicU32;

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{Level, dispatch};

use super::math::{GELU_SCALE, exp, gelu_tanh_argument, log, normal_cdf, sigmoid, silu, tanh};
use super::moves::{load, runs};
use super::threads::grain;
use super::view::{BLOCK, Direct, Input, Output};
use crate::base::DType;
use crate::base::layout::Layout;
use crate::kernels::{MapOp, Walk};

/// From this many values on, a function of one 16-bit tensor is faster as a table of all its results.
const TABLE_FROM: u32 = 1 << 19;

pub(super) fn map(op: MapOp, p: &Walk, inputs: [Option<Input>; 3], mut y: Output) {
    use MapOp::{Cos, Exp, Gelu, GeluTanh, Log, Pow, Sigmoid, Silu, Sin, Tanh};
    let alike = inputs.iter().flatten().all(|x| x.dtype == y.dtype);
    let costly = matches!(op, Cos | Exp | Gelu | GeluTanh | Log | Pow | Sigmoid | Silu | Sin | Tanh);
    let table = match inputs {
        [Some(x), None, None]
            if costly && alike && x.dtype.is_packed() && p.len >= TABLE_FROM && p.axes[0][0] == 1 =>
        {
            Some((x, tabulate(op, p, x)))
        }
        _ => None,
    };
    // Long rows, each input either advancing along them or constant, and numbers that the type holds.
    let in_place = |input: usize| {
        let scalar = f32::from_bits(p.scalars[input]);
        p.axes[0][input] <= 1 && y.dtype.round(scalar).to_bits() == scalar.to_bits()
    };
    let direct = alike && p.axes[0][3] >= 64 && (0..3).all(in_place);
    y.for_chunks(p.len as usize, grain(1), |start, mut y| match (&table, y.dtype) {
        (Some((x, table)), _) if look_up(table, p, x, start, &mut y) => {}
        (_, DType::BF16) if direct => directly::<u16>(op, p, &inputs, start, y),
        // In wasm the staged way keeps up with bf16, and saves a copy of every op.
        #[cfg(not(target_arch = "wasm32"))]
        (_, DType::F16) if direct => directly::<half::f16>(op, p, &inputs, start, y),
        (_, DType::F32) if direct => directly::<f32>(op, p, &inputs, start, y),
        _ => staged(op, p, &inputs, start, y),
    });
}

/// The op's result for each bit pattern of `x`'s type.
fn tabulate(op: MapOp, p: &Walk, x: Input) -> Box<[u16; 1 << 16]> {
    let patterns: Vec<u16> = (0..=u16::MAX).collect();
    let mut table = bytemuck::zeroed_box::<[u16; 1 << 16]>();
    let ignored = AtomicU32::new(0);
    let all = Walk {
        scalars: p.scalars,
        ..Walk::new(&[1 << 16], [Some(&Layout::contiguous(&[1 << 16])), None, None])
    };
    let x = Input { bytes: cast_slice(&patterns), ..x };
    staged(
        op,
        &all,
        &[Some(x), None, None],
        0,
        Output::new(cast_slice_mut(&mut table[..]), x.dtype, x.level, &ignored),
    );
    table
}

/// False if a result is infinite. Only computing it tells whether that is an overflow.
fn look_up(table: &[u16; 1 << 16], p: &Walk, x: &Input, start: usize, y: &mut Output) -> bool {
    let (patterns, results): (&[u16], &mut [u16]) = (cast_slice(x.bytes), cast_slice_mut(y.bytes));
    runs(p, 0, start, results.len(), |range, at| {
        results[range]
            .iter_mut()
            .zip(&patterns[at..])
            .for_each(|(result, &bits)| *result = table[usize::from(bits)]);
    });
    let infinity = y.dtype.encode(f32::INFINITY) as u16;
    dispatch!(y.level, _ => results.iter().fold(true, |finite, bits| finite & (bits & 0x7fff != infinity)))
}

/// For tensors that are all of type `T`.
fn directly<T: Direct>(op: MapOp, p: &Walk, inputs: &[Option<Input>; 3], start: usize, y: Output) {
    let mut constants = [0, 1, 2].map(|input| [T::narrow(f32::from_bits(p.scalars[input])).0; BLOCK]);
    let (row, results) = (p.axes[0][3] as usize, cast_slice_mut::<_, T>(y.bytes));
    let (mut done, mut overflows) = (0, 0);
    while done < results.len() {
        let len = (row - (start + done) % row).min(results.len() - done);
        let mut advancing = [None; 3];
        for (input, x) in inputs.iter().enumerate().filter_map(|(input, x)| Some((input, x.as_ref()?))) {
            runs(p, input, start + done, 1, |_, at| match p.axes[0][input] {
                0 => constants[input][..len.min(BLOCK)].fill(cast_slice(x.bytes)[at]),
                _ => advancing[input] = Some(&cast_slice::<_, T>(x.bytes)[at..]),
            });
        }
        for (at, results) in (0..).step_by(BLOCK).zip(results[done..][..len].chunks_mut(BLOCK)) {
            let operands =
                [0, 1, 2].map(|input| advancing[input].map_or(&constants[input][..], |x| &x[at..]));
            overflows += on_floats(op, y.level, operands, results);
        }
        done += len;
    }
    y.count_overflows(overflows);
}

/// For any types and strides: widens a block at a time.
fn staged(op: MapOp, p: &Walk, inputs: &[Option<Input>; 3], start: usize, mut y: Output) {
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
            let [a, b, c] = blocks.each_ref().map(|block| cast_slice(block));
            (0..len).for_each(|i| y.put(at + i, on_integers(op, a[i], b[i], c[i])));
        } else {
            on_floats(op, y.level, blocks.each_ref().map(|block| &block[..]), &mut results[..len]);
            y.store(at, &results[..len]);
        }
    }
}

/// As `load`, but the block holds each u32's own bits.
fn load_integers(p: &Walk, input: usize, x: &Input, start: usize, into: &mut [f32]) {
    let into = cast_slice_mut(into);
    let stride = p.axes[0][input] as usize;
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
    if (b > a) | b.is_nan() { b } else { a }
}

#[inline(always)]
fn smaller(a: f32, b: f32) -> f32 {
    if (b < a) | b.is_nan() { b } else { a }
}

/// Gives the number of overflows.
fn on_floats<T: Direct>(op: MapOp, level: Level, operands: [&[T]; 3], results: &mut [T]) -> u32 {
    macro_rules! each {
        (|$a:tt, $b:tt, $c:tt| $value:expr) => {
            dispatch!(level, simd => T::map(simd, operands, results, #[inline(always)] |$a, $b, $c| $value))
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
            let slope = sigmoid(u) * (1.0 + x * sigmoid(-u) * GELU_SCALE * (1.0 + 0.134_145 * x * x));
            // PyTorch multiplies infinity by zero, as the other two slopes above do.
            if a.is_finite() { b * slope } else { f32::NAN }
        }),
        MapOp::Softmax => each!(|a, b, c| exp(a - b) / c),
        MapOp::LogSoftmax => each!(|a, b, c| a - b - log(c)),
    }
}
