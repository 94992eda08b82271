//! Rotates the queries and keys of a fused QKV projection, and appends the keys and values to the KV cache.

use super::norm::normalize;
use super::view::{Input, Output};
use crate::kernels::Rope;

pub(super) fn rope(
    p: &Rope,
    qkv: Input,
    table: Input,
    norms: Option<Input>,
    [mut q, mut keys, mut values]: [Output; 3],
) {
    let [heads, kv_heads, head_dim] = [p.heads, p.kv_heads, p.head_dim].map(|n| n as usize);
    let (q_width, kv_width) = (heads * head_dim, kv_heads * head_dim);
    let (mut row, mut angles) = (vec![0.0; q_width + 2 * kv_width], vec![0.0; head_dim]);
    let norms = norms.map(|norms| [0, head_dim].map(|start| norms.to_vec(start, head_dim)));
    for token in 0..p.tokens as usize {
        qkv.load(token * row.len(), &mut row);
        let (cos, sin) = table.read(token * head_dim, &mut angles).split_at(head_dim / 2);
        for (index, head) in row[..q_width + kv_width].chunks_mut(head_dim).enumerate() {
            if let Some(norms) = &norms {
                normalize(qkv.level, head, &norms[usize::from(index >= heads)], p.eps);
            }
            let (low, high) = head.split_at_mut(head_dim / 2);
            for ((low, high), (cos, sin)) in low.iter_mut().zip(high).zip(cos.iter().zip(sin)) {
                (*low, *high) = (*low * cos - *high * sin, *high * cos + *low * sin);
            }
        }
        let slot = (p.position as usize + token) % p.capacity as usize;
        q.store(token * q_width, &row[..q_width]);
        keys.store(slot * kv_width, &row[q_width..][..kv_width]);
        values.store(slot * kv_width, &row[q_width + kv_width..]);
    }
}
