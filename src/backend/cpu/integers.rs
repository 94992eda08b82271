//! Ops on the bits of integers, and casts. `shaders/lib/integers.wgsl` has their twins.

use super::faults::Checked;
use crate::base::DType;
use crate::kernels::{DIVIDED_BY_ZERO, MapOp, OVERFLOWED};

fn narrowed(value: i64) -> Checked {
    i32::try_from(value).map(|value| value as u32).map_err(|_| OVERFLOWED)
}

/// Casts between two different domains.
pub(super) fn cast(from: DType, to: DType, bits: u32) -> Checked {
    match (from, to) {
        (DType::I32, DType::U32) => Ok((bits as i32).max(0) as u32),
        (DType::U32, DType::I32) => narrowed(bits.into()),
        (_, DType::I32) if f32::from_bits(bits).is_nan() => Err(OVERFLOWED),
        (_, DType::I32) => narrowed(f32::from_bits(bits) as i64),
        _ => Ok(to.encode(from.decode(bits))),
    }
}

/// `op` in `domain`, which is i32 or u32. In 64 bits nothing overflows on the way.
pub(super) fn on_integers(op: MapOp, domain: DType, operands: [u32; 3]) -> Checked {
    let [a, b, c] =
        operands.map(|bits| if domain == DType::I32 { i64::from(bits as i32) } else { bits.into() });
    let value = match op {
        MapOp::Div | MapOp::Rem if b == 0 => return Err(DIVIDED_BY_ZERO),
        MapOp::Copy => a,
        MapOp::Where => [c, b][usize::from(a != 0)],
        MapOp::Eq => (a == b).into(),
        MapOp::Ne => (a != b).into(),
        MapOp::Lt => (a < b).into(),
        MapOp::Le => (a <= b).into(),
        MapOp::And => a & b,
        MapOp::Or => a | b,
        MapOp::Xor => a ^ b,
        MapOp::Add => a + b,
        MapOp::Sub => a - b,
        MapOp::Mul => a * b,
        MapOp::Div => a / b,
        MapOp::Rem => a % b,
        MapOp::Pow if a.abs() == 1 => [1, a][(b & 1) as usize],
        MapOp::Pow if b < 0 => 0,
        MapOp::Pow => a.saturating_pow(b as u32),
        MapOp::Maximum => a.max(b),
        MapOp::Minimum => a.min(b),
        MapOp::Clamp => a.max(b).min(c),
        MapOp::Neg => -a,
        MapOp::Abs => a.abs(),
        MapOp::Sign => a.signum(),
        _ => unreachable!("this op is never run on integers"),
    };
    if domain == DType::I32 { narrowed(value) } else { Ok(value as u32) }
}
