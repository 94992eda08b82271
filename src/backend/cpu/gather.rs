//! Looks rows up by index, and adds gradients back to them.

use super::view::{Input, Output};
use crate::kernels::{BadLookup, Gather, LOGGED_LOOKUPS, Status};

/// Logs an index out of range, if it is the launch's first.
fn report_bad_index(p: &Gather, index: u32, status: &mut Status, log: &mut [BadLookup]) {
    if status.last_bad_lookup != p.serial {
        status.last_bad_lookup = p.serial;
        log[(status.bad_lookups % LOGGED_LOOKUPS) as usize] =
            BadLookup { serial: p.serial, index, limit: p.total };
        status.bad_lookups = status.bad_lookups.wrapping_add(1);
    }
}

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
    status: &mut Status,
    log: &mut [BadLookup],
) {
    let mut scratch = vec![0.0; p.inner as usize];
    for_indices(p, index, 0..p.count, |[at, run, outer, inner], id| {
        if id >= p.total {
            report_bad_index(p, id, status, log);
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

pub(super) fn scatter_add(
    p: &Gather,
    x: Input,
    index: Input,
    y: Output,
    status: &mut Status,
    log: &mut [BadLookup],
) {
    let sums: &mut [f32] = bytemuck::cast_slice_mut(y.bytes);
    let mut scratch = vec![0.0; p.inner as usize];
    for_indices(p, index, p.first..p.first + p.rows, |[at, run, outer, inner], id| {
        if id >= p.total {
            return report_bad_index(p, id, status, log);
        }
        let start = (outer * p.total as usize + id as usize) * p.inner as usize + inner;
        for (sum, term) in sums[start..].iter_mut().zip(x.read(at, &mut scratch[..run])) {
            *sum += term;
        }
    });
}
