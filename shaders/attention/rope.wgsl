// Rotates the queries and keys of a fused QKV projection. With a cache, the keys and values go there and only the
// queries to `y`. An invocation owns two neighbouring results.

#if table
#import rope
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let i = thread_index(group, local) * 2u;
    let all_heads = p.heads + 2u * p.kv_heads;
    let d = i % p.head_dim;
    let head = i / p.head_dim % all_heads;
    let row = i / (p.head_dim * all_heads);
    if row >= p.rows {
        return;
    }
    var pair = qkv_quad(i);
#if table
    if head < p.heads + p.kv_heads {
        pair = rotated(i - d, head_scale(i - d), u32(head >= p.heads), row, d).xyxy;
    }
#end
#if cache
    if head < p.heads {
        y_store((row * p.heads + head) * p.head_dim + d, pair, 2u);
        return;
    }
    let span = spans_raw_at(p.rows_at + 2u * row);
    let position = spans_raw_at(p.rows_at + 2u * row + 1u);
    let page = spans_raw_at(spans_raw_at(span * 6u + 5u) + position / PAGE_TOKENS);
    let token = (page * 2u * p.kv_heads + head - p.heads) * PAGE_TOKENS + position % PAGE_TOKENS;
    cache_store(token * p.head_dim + d, pair, 2u);
#else
    y_store(i, pair, 2u);
#end
}
