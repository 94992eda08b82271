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

    // Loops fill copies, so that only constants ever index `query` and `weighted` and they can stay in registers.
    var loaded: array<vec4f, QUADS>;
    for (var quad = 0u; quad < QUADS; quad++) {
        loaded[quad] = scaled_query(row, quad);
    }
    var results: array<vec4f, QUADS>;
    var peak = MASKED;
    var total = 0.0;
#if ROTATES
    if split == p.splits - 1u {
        var products = vec4f();
        for (var quad = 0u; quad < QUADS; quad++) {
            let token = new_token(kv_head, quad, tile == 0u && local == 0u);
            products = fma(loaded[quad], token[0], products);
            results[quad] = token[1];
        }
        peak = sum4(products);
        total = 1.0;
    }
#end
    let query = loaded;
    var weighted = results;
    for (var key = range.x; key < range.y; key++) {
        var products = vec4f();
#unroll quad QUADS
        products = fma(query[quad], key_quad(key, kv_head, quad), products);
#end
        let score = select(MASKED, sum4(products), sees(row, key));
        let new_peak = max(peak, score);
        let fade = exp_of(peak - new_peak);
        let weight = select(0.0, exp_of(score - new_peak), sees(row, key));
        peak = new_peak;
        total = total * fade + weight;
#unroll quad QUADS
        weighted[quad] = weighted[quad] * fade + weight * value_quad(key, kv_head, quad);
#end
    }
    if tile * THREADS + local < row_count() {
        results = weighted;
        for (var quad = 0u; quad < QUADS; quad++) {
            finish(split, row, quad, results[quad], peak, total);
        }
    }
}
