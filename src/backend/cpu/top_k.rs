//! The largest values of each row.

use super::view::{Input, Output};
use crate::base::dtype::ordered;
use crate::kernels::TopK;

pub(super) fn top_k(p: &TopK, x: Input, mut values: Output, mut indices: Output) {
    let [len, k] = [p.len, p.k].map(|n| n as usize);
    for row in 0..p.rows as usize {
        let x = x.to_vec(row * len, len);
        let mut keys: Vec<(u32, u32)> =
            x.iter().zip(0..).map(|(&value, index)| (!ordered(value), index)).collect();
        keys.select_nth_unstable(k - 1);
        keys[..k].sort_unstable();
        for (rank, &(_, index)) in keys[..k].iter().enumerate() {
            values.put(row * k + rank, x[index as usize].to_bits());
            indices.put(row * k + rank, index);
        }
    }
}
