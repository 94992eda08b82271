//! Rotates the queries and keys of a fused QKV projection, and appends the keys and values to the KV cache.

use super::view::{Input, Output};
use crate::kernels::Rope;

pub(super) fn rope(p: &Rope, qkv: Input, table: Input, mut q: Output, mut keys: Output, mut values: Output) {
    let head_dim = p.head_dim as usize;
    let (q_width, kv_width) = (p.heads as usize * head_dim, p.kv_heads as usize * head_dim);
    let (mut row, mut angles) = (vec![0.0; q_width + 2 * kv_width], vec![0.0; head_dim]);
    for (token, position) in (0..p.tokens as usize).zip(p.position as usize..) {
        qkv.load(token * row.len(), &mut row);
        let (cos, sin) = table.read(position * head_dim, &mut angles).split_at(head_dim / 2);
        for head in row[..q_width + kv_width].chunks_mut(head_dim) {
            let (low, high) = head.split_at_mut(head_dim / 2);
            for ((low, high), (cos, sin)) in low.iter_mut().zip(high).zip(cos.iter().zip(sin)) {
                (*low, *high) = (*low * cos - *high * sin, *high * cos + *low * sin);
            }
        }
        q.store(token * q_width, &row[..q_width]);
        keys.store(position * kv_width, &row[q_width..][..kv_width]);
        values.store(position * kv_width, &row[q_width + kv_width..]);
    }
}
