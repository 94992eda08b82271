//! Rotates the queries and keys of a fused QKV projection, and stores the keys and values in the KV cache.

use super::norm::normalize;
use super::view::{Input, Output};
use crate::kernels::{PAGE_TOKENS, Rope, SPAN_WORDS};

/// `cache` comes with the table of spans. Without it, the keys and values follow the queries in `y`.
pub(super) fn rope(
    p: &Rope,
    qkv: Input,
    table: Option<Input>,
    norms: Option<Input>,
    mut y: Output,
    mut cache: Option<(Input, Output)>,
) {
    let [heads, kv_heads, head_dim, rotary] = [p.heads, p.kv_heads, p.head_dim, p.rotary].map(|n| n as usize);
    let norms = norms.map(|norms| norms.to_vec(0, head_dim << kv_heads.min(1)));
    let direction = if p.backwards == 0 { 1.0 } else { -1.0 };
    let mut values = vec![0.0; (heads + 2 * kv_heads) * head_dim];
    let mut angles = vec![0.0; rotary];
    for row in 0..p.rows as usize {
        qkv.load(row * values.len(), &mut values);
        if let Some(table) = &table {
            let (cos, sin) = table.read(row * rotary, &mut angles).split_at(rotary / 2);
            for (index, head) in values.chunks_mut(head_dim).take(heads + kv_heads).enumerate() {
                if let Some(norms) = &norms {
                    normalize(qkv.level, head, &norms[usize::from(index >= heads) * head_dim..], p.eps);
                }
                let (low, high) = head.split_at_mut(rotary / 2);
                for ((low, high), (cos, sin)) in low.iter_mut().zip(high).zip(cos.iter().zip(sin)) {
                    let sin = sin * direction;
                    (*low, *high) = (*low * cos - *high * sin, *high * cos + *low * sin);
                }
            }
        }
        let Some((spans, cache)) = &mut cache else {
            y.store(row * values.len(), &values);
            continue;
        };
        let (queries, keys_and_values) = values.split_at(heads * head_dim);
        y.store(row * queries.len(), queries);
        let span = spans.raw(p.rows_at as usize + 2 * row);
        let position = spans.raw(p.rows_at as usize + 2 * row + 1) as usize;
        let keys_at = spans.raw(((span + 1) * SPAN_WORDS - 1) as usize);
        let page = spans.raw(keys_at.wrapping_add((position / PAGE_TOKENS) as u32) as usize) as usize;
        for (index, head) in keys_and_values.chunks(head_dim).enumerate() {
            let token = (page * 2 * kv_heads + index) * PAGE_TOKENS + position % PAGE_TOKENS;
            cache.store(token * head_dim, head);
        }
    }
}
