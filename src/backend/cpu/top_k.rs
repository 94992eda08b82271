//! The largest values of a vector.

use std::cmp::Reverse;

use super::view::{Input, Output};
use crate::base::dtype::ordered;
use crate::kernels::TopK;

pub(super) fn top_k(p: &TopK, x: Input, mut values: Output, mut indices: Output) {
    let (x, k) = (x.to_vec(0, p.len as usize), p.k as usize);
    let mut keys: Vec<_> =
        x.iter().zip(0..).map(|(&value, index)| (Reverse(ordered(value)), index)).collect();
    keys.select_nth_unstable(k - 1);
    keys[..k].sort_unstable();
    for (rank, &(_, index)) in keys[..k].iter().enumerate() {
        values.put(rank, x[index as usize].to_bits());
        indices.put(rank, index);
    }
}
