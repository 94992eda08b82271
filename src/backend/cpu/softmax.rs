//! The softmax of each row.

use fearless_simd::dispatch;

use super::math::{dot, exp, log};
use super::norm::for_rows;
use super::view::{Input, Output};
use crate::kernels::Norm;

pub(super) fn softmax(logarithm: bool, p: &Norm, x: Input, y: Output) {
    let ones = vec![1.0; p.len as usize];
    for_rows(p, x, y, &|_, row| {
        dispatch!(x.level, simd => {
            // A NaN is passed over here, and then spoils the sum.
            let peak = row.iter().fold(f32::NEG_INFINITY, |peak, &value| peak.max(value));
            let mut terms = vec![0.0; row.len()];
            terms.iter_mut().zip(&*row).for_each(|(term, value)| *term = exp(value - peak));
            let total = dot(simd, &terms, &ones);
            if logarithm {
                let total = log(total);
                row.iter_mut().for_each(|value| *value = *value - peak - total);
            } else {
                row.iter_mut().zip(&terms).for_each(|(value, term)| *value = term / total);
            }
        })
    });
}
