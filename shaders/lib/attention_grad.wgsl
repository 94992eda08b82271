// What the variants of attention's gradient share. Each weight is computed again from the forward pass's statistics.
//
// Queries and keys take the same two roles. An *owner* sums over the *others*: a row of queries over its keys, or
// with BY_KEY a key over its rows. Each side has a `front` of HEAD_DIM values (q or k) and a `back` of VALUE_DIM
// (the result's gradient or v). The fronts' product is the score, and the backs' the gradient of the weight.

#import spans

const UPSTREAM = VALUE_DIM + 4u;

// A row of queries or a key, and where its front and its back start.
struct Side {
    row: Row,
    key: u32,
    at: vec2u,
}

fn query_side(span: Span, kv_head: u32, i: u32) -> Side {
    let row = find_row(span, kv_head, i);
    return Side(row, 0u, vec2u(place(p.q, span.item, row.head, row.query), row_index(span, row) * UPSTREAM));
}

fn key_side(span: Span, kv_head: u32, i: u32) -> Side {
    let key = min(i, span.keys - 1u);
    return Side(Row(), key, key_place(span, kv_head, key));
}

fn query_front(side: Side, quad: u32) -> vec4f {
    return q_head(side.at.x + quad * 4u, HEAD_DIM - quad * 4u) * p.scale;
}

fn query_back(side: Side, quad: u32) -> vec4f {
    return upstream_head(side.at.y + quad * 4u, VALUE_DIM - quad * 4u);
}

fn key_front(side: Side, quad: u32) -> vec4f {
    return keys_head(side.at.x + quad * 4u, HEAD_DIM - quad * 4u);
}

fn key_back(side: Side, quad: u32) -> vec4f {
    return values_head(side.at.y + quad * 4u, VALUE_DIM - quad * 4u);
}

// The gradient of a pair's score, and its weight, from the products of their fronts and of their backs.
fn pair_terms(span: Span, query: Side, key: Side, fronts: f32, backs: f32) -> vec2f {
    let score = score_of(span, query.row, key.key, fronts);
    // The peak, the total, and the weights' mean of their own gradients.
    let stats = upstream_quad(query.at.y + VALUE_DIM);
    let weight = weight_of(score, stats.x) / select(stats.y, 1.0, stats.y == 0.0);
    var slope = weight * (backs - stats.z);
#if CAPPED
    let share = select(0.0, score.value, score.seen) / p.cap;
    slope *= 1.0 - share * share;
#end
    return vec2f(select(0.0, slope, score.seen), weight);
}

#if BY_KEY
#import attention_role owner key
#import attention_role other query

fn owner_count(span: Span) -> u32 {
    return span.keys;
}

// The rows that see any of the keys from `first` to `last`.
fn others_seen(span: Span, first: Side, last: Side) -> vec2u {
    let earliest = max(first.key, span.position + p.ahead) - (span.position + p.ahead);
    let end = max(last.key + p.behind + 1u, span.position) - span.position;
    return min(vec2u(earliest, end), vec2u(span.queries)) * sharing();
}

fn terms(span: Span, owner: Side, other: Side, fronts: f32, backs: f32) -> vec2f {
    return pair_terms(span, other, owner, fronts, backs);
}

fn result_place(span: Span, kv_head: u32, owner: Side) -> u32 {
    return ((span.keys_at + owner.key) * p.kv_heads + kv_head) * (HEAD_DIM + VALUE_DIM);
}
#else
#import attention_role owner query
#import attention_role other key

fn owner_count(span: Span) -> u32 {
    return row_count(span);
}

fn others_seen(span: Span, first: Side, last: Side) -> vec2u {
    return keys_seen(span, first.row.query, last.row.query);
}

fn terms(span: Span, owner: Side, other: Side, fronts: f32, backs: f32) -> vec2f {
    return pair_terms(span, owner, other, fronts, backs);
}

fn result_place(span: Span, kv_head: u32, owner: Side) -> u32 {
    return row_index(span, owner.row) * select(HEAD_DIM, p.keys, OP == Scores);
}
#end

// What one workgroup takes: a tile of the owners of one KV head of one span, and a range of the others.
struct Job {
    span: Span,
    kv_head: u32,
    first_owner: u32,
    others: vec2u,
}

fn find_job(group: vec3u, tile_owners: u32) -> Job {
    let tiles = ceil_div(select(p.queries * sharing(), p.keys, OP == Keys), tile_owners);
    let span = load_span(group_index(group) / (tiles * p.kv_heads));
    let kv_head = group_index(group) / tiles % p.kv_heads;
    let first = group_index(group) % tiles * tile_owners;
    let seen = others_seen(span, owner_side(span, kv_head, first), owner_side(span, kv_head, first + tile_owners - 1u));
    return Job(span, kv_head, first, vec2u(max(seen.x, p.first_other), min(seen.y, p.first_other + p.range)));
}

// Adds up to four sums to what earlier ranges left.
fn accumulate(at: u32, sums: vec4f, count: u32) {
    y_store(at, select(vec4f(), y_quad(at), p.first_other > 0u) + sums, count);
}

// A query's front was scaled on its way in, and a key's was not.
fn finish_front(at: u32, quad: u32, sums: vec4f) {
    accumulate(at + quad * 4u, sums * select(p.scale, 1.0, OP == Keys), HEAD_DIM - quad * 4u);
}

fn finish_back(at: u32, quad: u32, sums: vec4f) {
    accumulate(at + HEAD_DIM + quad * 4u, sums, VALUE_DIM - quad * 4u);
}
