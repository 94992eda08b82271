// What every attention variant shares. Each keeps a running maximum and sum of its scores (online softmax),
// so no score outlives its tile. Keys may be split into ranges, which `attention_merge` then joins.
//
// With ROTATES this is `rope_attention`, for one token of each span: it does the work of `rope` too. The new key
// and value then come from `qkv` and not from the cache, which another workgroup may be writing.

#import spans
#if ROTATES
#import rope
#end

// What one workgroup takes: a tile of one span's rows, against one range of the keys of one KV head.
struct Job {
    span: Span,
    // The span's number in this launch.
    number: u32,
    split: u32,
    kv_head: u32,
    first_row: u32,
}

fn find_job(group: vec3u, tile_rows: u32) -> Job {
    let tiles = ceil_div(p.queries * sharing(), tile_rows);
    let rest = group_index(group) / tiles;
    let number = rest / p.kv_heads % p.spans;
    let split = rest / (p.kv_heads * p.spans);
    return Job(load_span(number), number, split, rest % p.kv_heads, group_index(group) % tiles * tile_rows);
}

// The keys in the cache that any of the job's rows sees, as a half-open range.
fn key_range(job: Job, tile_rows: u32) -> vec2u {
    let first = find_row(job.span, job.kv_head, job.first_row).query;
    let last = find_row(job.span, job.kv_head, job.first_row + tile_rows - 1u).query;
    let seen = keys_seen(job.span, first, last);
    let start = keys_seen(job.span, p.first_query, last).x + job.split * p.range;
    return vec2u(max(start, seen.x), min(start + p.range, seen.y - ROTATES));
}

#if ROTATES
#import octet cache
#import heads cache cache

// Where a head of the span's token starts in `qkv`.
fn head_start(span: Span, head: u32) -> u32 {
    return (span.first_row * (p.heads + 2u * p.kv_heads) + head) * HEAD_DIM;
}

// `scale` is what normalises the head.
fn rotated_quad(span: Span, head: u32, quad: u32, scale: f32) -> vec4f {
    let start = head_start(span, head);
    let kind = u32(head >= p.heads);
    let d = quad * 4u;
    let rest = select(vec2f(), rotated(start, scale, kind, span.first_row, d + 2u), d + 2u < HEAD_DIM);
    return vec4f(rotated(start, scale, kind, span.first_row, d), rest);
}

fn scaled_query(span: Span, row: Row, quad: u32, scale: f32) -> vec4f {
    return rotated_quad(span, row.head, quad, scale) * p.scale;
}

// A quad of the new token's key and of its value, rounded as the cache holds them. The `owner` stores them.
fn new_token(job: Job, quad: u32, scale: f32, owner: bool) -> mat2x4f {
    let left = HEAD_DIM - quad * 4u;
    let count = select(0u, left, owner);
    let turned = rotated_quad(job.span, p.heads + job.kv_head, quad, scale);
    let key = narrow(cache_TYPE, bitcast<vec4u>(turned), count);
    let given = qkv_head(head_start(job.span, p.heads + p.kv_heads + job.kv_head) + quad * 4u, left);
    let value = narrow(cache_TYPE, bitcast<vec4u>(given), count);
    if owner {
        let at = key_place(job.span, job.kv_head, job.span.position) + quad * 4u;
        cache_put(at.x, key, count);
        cache_put(at.y, value, count);
    }
    return mat2x4f(bitcast<vec4f>(widen(cache_TYPE, key)), bitcast<vec4f>(widen(cache_TYPE, value)));
}
#else
#import octet keys
#import octet values
#import heads keys values

fn scaled_query(span: Span, row: Row, quad: u32, unused: f32) -> vec4f {
    return q_head(place(p.q, span.item, row.head, row.query) + quad * 4u, HEAD_DIM - quad * 4u) * p.scale;
}
#end

fn finish(job: Job, row: Row, quad: u32, weighted: vec4f, peak: f32, total: f32) {
    var index = row_index(job.span, row);
    if p.splits > 1u {
        let query = (job.split * p.spans + job.number) * p.queries + row.query - p.first_query;
        index = query * p.heads + row.head;
    }
    // The largest score adds one to the total, so a total of zero means that no key was seen.
    let mean = weighted / select(total, 1.0, total == 0.0);
    y_store(index * VALUE_DIM + quad * 4u, mean, VALUE_DIM - quad * 4u);
#if stats
    if quad == 0u {
        stats_store(index * 2u, vec4f(peak, total, 0.0, 0.0), 2u);
    }
#end
}
