// Causal attention for software adapters: an invocation takes one head of one query, all in registers.
// A workgroup walks the keys in step, so their loads are uniform.

#import attention

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let tiles = ceil_div(row_count(), THREADS);
    let tile = group_index(group) % tiles;
    let kv_head = group_index(group) / tiles % p.kv_heads;
    let split = group_index(group) / (tiles * p.kv_heads);
    let row = find_row(kv_head, tile * THREADS + local);
    let range = key_range(split, find_row(kv_head, tile * THREADS), find_row(kv_head, (tile + 1u) * THREADS - 1u));

    var query: array<vec4f, QUADS>;
#unroll quad QUADS
    query[quad] = scaled_query(row, quad);
#end
    var weighted: array<vec4f, QUADS>;
    var peak = MASKED;
    var total = 0.0;
    for (var key = range.x; key < range.y; key++) {
        var products = vec4f();
#unroll quad QUADS
        products = fma(query[quad], key_quad(key, kv_head, quad), products);
#end
        let score = select(MASKED, sum4(products), sees(row, key));
        let new_peak = max(peak, score);
        let fade = exp(peak - new_peak);
        let weight = select(0.0, exp(score - new_peak), sees(row, key));
        peak = new_peak;
        total = total * fade + weight;
#unroll quad QUADS
        weighted[quad] = weighted[quad] * fade + weight * value_quad(key, kv_head, quad);
#end
    }
    if tile * THREADS + local < row_count() {
        // A copy, so that only constants ever index `weighted` and it can stay in registers.
        var results = weighted;
        for (var quad = 0u; quad < QUADS; quad++) {
            finish(split, row, quad, results[quad], peak, total);
        }
    }
}
