//! Running folds along an axis.

use super::faults::{Checked, Log};
use super::integers::on_integers;
use super::math::{larger, smaller};
use super::view::{Input, Output};
use crate::base::DType;
use crate::kernels::{CombineOp, MapOp, Scan};

/// Folds one value into another. Both are the bits of an i32 or of an f32.
pub(super) fn combine(op: CombineOp, dtype: DType, so_far: u32, next: u32) -> Checked {
    let [a, b] = [so_far, next].map(f32::from_bits);
    let (on_floats, op) = match op {
        CombineOp::Last => return Ok(next),
        CombineOp::Sum => (a + b, MapOp::Add),
        CombineOp::Product => (a * b, MapOp::Mul),
        CombineOp::Max => (larger(a, b), MapOp::Maximum),
        CombineOp::Min => (smaller(a, b), MapOp::Minimum),
    };
    if dtype.is_float() { Ok(on_floats.to_bits()) } else { on_integers(op, dtype, [so_far, next, 0]) }
}

pub(super) fn scan(
    op: CombineOp,
    p: &Scan,
    x: Input,
    before: Option<Input>,
    mut y: Option<Output>,
    mut totals: Option<Output>,
    mut log: Log,
) {
    let [outer, len, inner, span, parts] = [p.outer, p.len, p.inner, p.span, p.parts].map(|n| n as usize);
    for total in 0..outer * parts * inner {
        let part = total / inner % parts;
        let first = (total / inner / parts * len + part * span) * inner + total % inner;
        let mut value = before.filter(|_| part > 0).map(|before| before.raw(total - inner));
        for at in (first..).step_by(inner).take(span.min(len - part * span)) {
            let folded = value.map_or(Ok(x.raw(at)), |value| combine(op, x.dtype, value, x.raw(at)));
            let folded = *value.insert(log.or_zero(p.serial, folded));
            if let Some(y) = &mut y {
                y.put(at, folded);
            }
        }
        if let Some(totals) = &mut totals {
            totals.put(total, value.expect("a part has a value"));
        }
    }
}
