//! The largest values in each part of each row.

use super::view::{Input, Output};
use crate::base::dtype::ordered;
use crate::kernels::TopK;

pub(super) fn top_k(p: &TopK, x: Input, origins: Option<Input>, mut values: Output, mut indices: Output) {
    let [len, k, parts] = [p.len, p.k, p.parts].map(|n| n as usize);
    for part in 0..p.rows as usize * parts {
        let row = part / parts * len;
        let [start, end] = [0, 1].map(|next| (part % parts + next) * len / parts);
        let x = x.to_vec(row + start, end - start);
        let mut keys: Vec<(u32, u32)> = x.iter().zip(0..).map(|(&value, at)| (!ordered(value), at)).collect();
        keys.select_nth_unstable(k - 1);
        keys[..k].sort_unstable();
        for (rank, &(_, at)) in keys[..k].iter().enumerate() {
            let index = start + at as usize;
            values.put(part * k + rank, x[at as usize].to_bits());
            indices.put(part * k + rank, origins.map_or(index as u32, |origins| origins.raw(row + index)));
        }
    }
}
