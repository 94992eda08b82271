//! Looks rows up by index, and folds values into them.

use super::faults::Log;
use super::scan::combine;
use super::view::{Input, Output};
use crate::base::DType;
use crate::kernels::{CombineOp, Gather};

/// Calls `visit` for each run of values that share an index, for `j` in `range`: with the run's place in
/// [outer, count, inner], its length, its outer and inner position, and the index.
fn for_indices(
    p: &Gather,
    index: Input,
    range: std::ops::Range<u32>,
    mut visit: impl FnMut([usize; 4], u32),
) {
    let run = if p.index_inner == 0 { p.inner } else { 1 };
    for outer in 0..p.outer {
        for j in range.clone() {
            for inner in (0..p.inner).step_by(run as usize) {
                let id =
                    index.raw((outer * p.index_outer + j * p.index_count + inner * p.index_inner) as usize);
                visit([(outer * p.count + j) * p.inner + inner, run, outer, inner].map(|n| n as usize), id);
            }
        }
    }
}

pub(super) fn gather(
    p: &Gather,
    x: Input,
    index: Input,
    earlier: Option<Input>,
    mut y: Output,
    mut log: Log,
) {
    let mut scratch = vec![0.0; p.inner as usize];
    for_indices(p, index, 0..p.count, |[at, run, outer, inner], id| {
        if id >= p.total {
            log.report(p.serial, id, p.total);
        }
        let row = id.checked_sub(p.first).filter(|&row| row < p.rows);
        let start = row.map(|row| (outer * p.rows as usize + row as usize) * p.inner as usize + inner);
        match (start, earlier) {
            (Some(start), _) if x.dtype == y.dtype => y.copy(at, &x, start, run),
            (Some(start), _) => y.store(at, x.read(start, &mut scratch[..run])),
            (None, Some(earlier)) => y.copy(at, &earlier, at, run),
            (None, None) => (at..at + run).for_each(|at| y.put(at, 0)),
        }
    });
}

pub(super) fn scatter(op: CombineOp, p: &Gather, x: Input, index: Input, mut y: Output, mut log: Log) {
    for_indices(p, index, p.first..p.first + p.rows, |[at, run, outer, inner], id| {
        if id >= p.total {
            return log.report(p.serial, id, p.total);
        }
        let start = (outer * p.total as usize + id as usize) * p.inner as usize + inner;
        match (op, y.dtype) {
            (CombineOp::Last, _) => y.copy(start, &x, at, run),
            (CombineOp::Sum, DType::F32) => {
                let sums: &mut [f32] = bytemuck::cast_slice_mut(y.bytes);
                let terms: &[f32] = bytemuck::cast_slice(x.bytes);
                sums[start..][..run].iter_mut().zip(&terms[at..]).for_each(|(sum, term)| *sum += term);
            }
            (_, dtype) => {
                for i in 0..run {
                    let folded = combine(op, dtype, y.as_input().raw(start + i), x.raw(at + i));
                    y.put(start + i, log.or_zero(p.serial, folded));
                }
            }
        }
    });
}
