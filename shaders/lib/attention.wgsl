// What every attention variant shares. Each keeps a running maximum and sum of its scores (online softmax),
// so no score outlives its tile. Keys may be split into ranges, which `attention_merge` then joins.
//
// With ROTATES this is `rope_attention`, for one token: it does the work of `rope` too. The new key and value
// then come from `qkv` and not from the cache, which another workgroup may be writing.

#if ROTATES
#import rope
#else
#end

// Stands for minus infinity, which WGSL cannot be trusted with.
const MASKED = -1e38;

struct Row {
    query: u32,
    // Index into [queries, heads].
    index: u32,
}

// The heads that share a KV head are neighbouring rows, so that a tile of rows reads each key once.
fn row_count() -> u32 {
    return p.queries * (p.heads / p.kv_heads);
}

fn find_row(kv_head: u32, row: u32) -> Row {
    let sharing = p.heads / p.kv_heads;
    let inside = min(row, row_count() - 1u);
    let query = inside / sharing;
    return Row(query, query * p.heads + kv_head * sharing + inside % sharing);
}

// The keys of `split` that any query from `first` to `last` sees, as a half-open range.
fn key_range(split: u32, first: Row, last: Row) -> vec2u {
    let start = p.first_key + split * p.span;
    let oldest = max(p.position + first.query + 1u, p.window) - p.window;
    return vec2u(max(start, oldest), min(start + p.span, p.position + last.query + 1u - ROTATES));
}

// For a later key, the difference wraps around to a large number.
fn sees(row: Row, key: u32) -> bool {
    return p.position + row.query - key < p.window;
}

fn cache_index(key: u32, kv_head: u32, quad: u32) -> u32 {
#if WRAPS
    let slot = key % p.capacity;
#else
    let slot = key;
#end
    return (slot * p.kv_heads + kv_head) * HEAD_DIM + quad * 4u;
}

fn key_quad(key: u32, kv_head: u32, quad: u32) -> vec4f {
    return keys_head(cache_index(key, kv_head, quad), HEAD_DIM - quad * 4u);
}

fn value_quad(key: u32, kv_head: u32, quad: u32) -> vec4f {
    return values_head(cache_index(key, kv_head, quad), HEAD_DIM - quad * 4u);
}

#if ROTATES
fn rotated_quad(head: u32, quad: u32) -> vec4f {
    let start = head * HEAD_DIM;
    let scale = head_scale(start);
    let kind = u32(head >= p.heads);
    let rest = select(vec2f(), rotated(start, scale, kind, 0u, quad * 4u + 2u), quad * 4u + 2u < HEAD_DIM);
    return vec4f(rotated(start, scale, kind, 0u, quad * 4u), rest);
}

fn scaled_query(row: Row, quad: u32) -> vec4f {
    return rotated_quad(row.index, quad) * p.scale;
}

// A quad of the new token's key and of its value, rounded as the cache holds them. The `owner` stores them.
fn new_token(kv_head: u32, quad: u32, owner: bool) -> mat2x4f {
    let left = HEAD_DIM - quad * 4u;
    let count = select(0u, left, owner);
    let key = narrow(keys_TYPE, bitcast<vec4u>(rotated_quad(p.heads + kv_head, quad)), count);
    let given = qkv_head((p.heads + p.kv_heads + kv_head) * HEAD_DIM + quad * 4u, left);
    let value = narrow(values_TYPE, bitcast<vec4u>(given), count);
    if owner {
        keys_put(cache_index(p.position, kv_head, quad), key, count);
        values_put(cache_index(p.position, kv_head, quad), value, count);
    }
    return mat2x4f(bitcast<vec4f>(widen(keys_TYPE, key)), bitcast<vec4f>(widen(values_TYPE, value)));
}
#else
fn scaled_query(row: Row, quad: u32) -> vec4f {
    return q_head(row.index * HEAD_DIM + quad * 4u, HEAD_DIM - quad * 4u) * p.scale;
}
#end

fn finish(split: u32, row: Row, quad: u32, weighted: vec4f, peak: f32, total: f32) {
    let index = split * p.queries * p.heads + row.index;
    // The largest score adds one to the total, so a smaller total means that this split had no key.
    y_store(index * HEAD_DIM + quad * 4u, weighted / select(total, 1.0, total == 0.0), HEAD_DIM - quad * 4u);
#if stats
    if quad == 0u {
        stats_store(index * 2u, vec4f(peak, total, 0.0, 0.0), 2u);
    }
#end
}
