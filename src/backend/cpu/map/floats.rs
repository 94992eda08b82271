//! The ops of `map` on floats. Each is one vectorised loop.

use fearless_simd::{Level, dispatch};

use crate::backend::cpu::math::*;
use crate::backend::cpu::view::Direct;
use crate::kernels::MapOp;

/// Gives the number of overflows.
pub(super) fn on_floats<T: Direct>(op: MapOp, level: Level, operands: [&[T]; 3], results: &mut [T]) -> u32 {
    macro_rules! each {
        (|$a:tt, $b:tt, $c:tt| $value:expr) => {
            dispatch!(level, simd => T::map(simd, operands, results, #[inline(always)] |$a, $b, $c| $value))
        };
    }
    match op {
        MapOp::Copy => each!(|a, _, _| a),
        MapOp::Add => each!(|a, b, _| a + b),
        MapOp::Sub => each!(|a, b, _| a - b),
        MapOp::Mul => each!(|a, b, _| a * b),
        MapOp::Div => each!(|a, b, _| a / b),
        MapOp::Pow => each!(|a, b, _| a.powf(b)),
        MapOp::Rem => each!(|a, b, _| a % b),
        MapOp::CopySign => each!(|a, b, _| a.copysign(b)),
        MapOp::Atan2 => each!(|a, b, _| a.atan2(b)),
        MapOp::And | MapOp::Or | MapOp::Xor => unreachable!("bitwise ops are never run on floats"),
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
        MapOp::Expm1 => each!(|a, _, _| exp_m1(a)),
        MapOp::Log1p => each!(|a, _, _| log_1p(a)),
        MapOp::Erf => each!(|a, _, _| erf(a)),
        MapOp::Erfc => each!(|a, _, _| erfc(a)),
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
