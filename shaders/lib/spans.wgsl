// Where attention's operands lie, and which keys a query sees. `Attention` and `Span` in Rust explain each number.

// The lowest f32. It stands for minus infinity, which WGSL cannot be trusted with.
const LOWEST = -0x1.fffffep127f;

// The launch's `i`th span.
fn load_span(i: u32) -> Span {
    let at = (p.first_span + i) * 6u;
    let first = spans_raw(at + IOTA);
    return Span(first.x, first.y, first.z, first.w, spans_raw_at(at + 4u), spans_raw_at(at + 5u));
}

// One head of one query of a span.
struct Row {
    query: u32,
    head: u32,
}

fn sharing() -> u32 {
    return p.heads / p.kv_heads;
}

// How many of a span's rows this launch takes for each KV head. The heads that share one are neighbouring rows,
// so that a tile of rows reads each key once.
fn row_count(span: Span) -> u32 {
    return min(p.queries, max(span.queries, p.first_query) - p.first_query) * sharing();
}

// Past the last row, it gives the last. The span has at least one.
fn find_row(span: Span, kv_head: u32, row: u32) -> Row {
    let inside = min(row, row_count(span) - 1u);
    return Row(p.first_query + inside / sharing(), kv_head * sharing() + inside % sharing());
}

// Where a row stands in [rows, heads].
fn row_index(span: Span, row: Row) -> u32 {
    return (span.first_row + row.query) * p.heads + row.head;
}

// The keys that any query from `first` to `last` sees, as a half-open range.
fn keys_seen(span: Span, first: u32, last: u32) -> vec2u {
    let oldest = max(span.position + first, p.behind) - p.behind;
    return vec2u(oldest, min(span.keys, span.position + last + p.ahead + 1u));
}

// Where a head of a row starts in an operand with these strides.
fn place(strides: vec4u, item: u32, head: u32, row: u32) -> u32 {
    return strides.x + item * strides.y + head * strides.z + row * strides.w;
}

// Where a key starts, and where its value does.
fn key_place(span: Span, kv_head: u32, key: u32) -> vec2u {
#if PAGED
    let item = spans_raw_at(span.keys_at + key / PAGE_TOKENS);
    let row = key % PAGE_TOKENS;
#else
    let item = span.item;
    let row = key;
#end
    return vec2u(place(p.k, item, kv_head, row), place(p.v, item, kv_head, row));
}

struct Score {
    // `LOWEST` where the key is hidden.
    value: f32,
    seen: bool,
}

#if CAPPED
#import special

fn capped(product: f32) -> f32 {
    return p.cap * safe_tanh(vec4f(product / p.cap)).x;
}
#end

// Applies the cap, the window and the mask to the scaled product of a query and a key. An `&&` would be a branch, and
// with several for each of a tile's scores, SwiftShader compiles for minutes.
fn score_of(span: Span, row: Row, key: u32, product: f32) -> Score {
    let position = span.position + row.query;
    var seen = (key + p.behind >= position) & (key <= position + p.ahead);
    var value = product;
#if CAPPED
    value = capped(product);
#end
#if MASKED
    let raw = mask_raw_at(place(p.mask, span.item, row.head, position) + key * p.mask_key);
    if mask_TYPE == U32 || mask_TYPE == I32 {
        seen = seen & (raw != 0u);
    } else {
        let bits = widen(mask_TYPE, vec4u(raw)).x;
        seen = seen & (bits != (SIGN | INFINITY));
        value += bitcast<f32>(select(0u, bits, seen));
    }
#end
    return Score(select(LOWEST, value, seen), seen);
}

fn only_if(condition: bool, score: Score) -> Score {
    return Score(select(LOWEST, score.value, condition), score.seen & condition);
}

// A key's weight, before the division by the total.
fn weight_of(score: Score, peak: f32) -> f32 {
    return select(0.0, exp_of(score.value - peak), score.seen);
}
