// Causal attention for prompts on hardware GPUs. A workgroup takes ROWS rows and stages KEYS keys at a time,
// then their values, in workgroup memory. LANES invocations share a row: its keys first, then its outputs,
// of which each has OWNED quads.

#import attention

const LANES = THREADS / ROWS;
// One quad of padding keeps the rows of a tile on different memory banks.
const PITCH = QUADS + 1u;

var<workgroup> queries: array<vec4f, ROWS * PITCH>;
var<workgroup> staged: array<vec4f, KEYS * PITCH>;
var<workgroup> scores: array<f32, ROWS * KEYS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let tiles = ceil_div(row_count(), ROWS);
    let tile = group_index(group) % tiles;
    let kv_head = group_index(group) / tiles % p.kv_heads;
    let split = group_index(group) / (tiles * p.kv_heads);
    let slot = local / LANES;
    let lane = local % LANES;
    let row = find_row(kv_head, tile * ROWS + slot);
    let range = key_range(split, find_row(kv_head, tile * ROWS), find_row(kv_head, (tile + 1u) * ROWS - 1u));

    for (var quad = lane; quad < QUADS; quad += LANES) {
        queries[slot * PITCH + quad] = scaled_query(row, quad);
    }
    var weighted: array<vec4f, OWNED>;
    var peak = MASKED;
    var total = 0.0;
    for (var first = range.x; first < range.y; first += KEYS) {
        let count = min(KEYS, range.y - first);
        for (var i = local; i < count * QUADS; i += THREADS) {
            staged[i / QUADS * PITCH + i % QUADS] = key_quad(first + i / QUADS, kv_head, i % QUADS);
        }
        workgroupBarrier();
        for (var key = lane; key < count; key += LANES) {
            var products = vec4f();
#unroll quad QUADS
            products = fma(queries[slot * PITCH + quad], staged[key * PITCH + quad], products);
#end
            scores[key * ROWS + slot] = select(MASKED, sum4(products), sees(row, first + key));
        }
        workgroupBarrier();
        for (var i = local; i < count * QUADS; i += THREADS) {
            staged[i / QUADS * PITCH + i % QUADS] = value_quad(first + i / QUADS, kv_head, i % QUADS);
        }
        var new_peak = peak;
        for (var key = 0u; key < count; key++) {
            new_peak = max(new_peak, scores[key * ROWS + slot]);
        }
        let fade = exp_of(peak - new_peak);
        peak = new_peak;
        total *= fade;
#unroll n OWNED
        weighted[n] *= fade;
#end
        workgroupBarrier();
        for (var key = 0u; key < count; key++) {
            let weight = select(0.0, exp_of(scores[key * ROWS + slot] - peak), sees(row, first + key));
            total += weight;
#unroll n OWNED
            weighted[n] += weight * staged[key * PITCH + min(lane + n * LANES, QUADS - 1u)];
#end
        }
        workgroupBarrier();
    }
#unroll n OWNED
    if tile * ROWS + slot < row_count() && lane + n * LANES < QUADS {
        finish(split, row, lane + n * LANES, weighted[n], peak, total);
    }
#end
}
