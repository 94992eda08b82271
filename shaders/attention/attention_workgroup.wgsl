// Causal attention for decoding on hardware GPUs. A workgroup takes one head of one query. For each tile,
// an invocation scores one key; then the invocations regroup as [LANES, QUADS] to sum the values.
// With SUBGROUPS this is `attention_subgroup`.

#import attention
#import workgroup

const LANES = THREADS / QUADS;

var<workgroup> query: array<vec4f, QUADS>;
var<workgroup> weights: array<f32, THREADS>;
var<workgroup> partials: array<vec4f, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let index = group_index(group);
    let kv_head = index / row_count() % p.kv_heads;
    let split = index / (row_count() * p.kv_heads);
    let row = find_row(kv_head, index % row_count());
    let range = key_range(split, row, row);
    let local = thread.local;
    let lane = local / QUADS;

    var weighted = vec4f();
    var peak = MASKED;
    var share = 0.0;
    if local < QUADS {
        query[local] = scaled_query(row, local);
    }
#if ROTATES
    if split == p.splits - 1u {
        var product = 0.0;
        if local < QUADS {
            let token = new_token(kv_head, local, index % row_count() == 0u);
            product = dot(query[local], token[0]);
            weighted = token[1];
        }
        peak = workgroup_sum(thread, product);
        share = f32(local == 0u);
    }
#end
    workgroupBarrier();

    for (var first = range.x; first < range.y; first += THREADS) {
        let count = min(THREADS, range.y - first);
        var score = MASKED;
        if local < count {
            var products = vec4f();
#unroll quad QUADS
            products = fma(query[quad], key_quad(first + local, kv_head, quad), products);
#end
            score = sum4(products);
        }
        let new_peak = max(peak, workgroup_max(thread, score));
        let fade = exp_of(peak - new_peak);
        let weight = select(0.0, exp_of(score - new_peak), local < count);
        peak = new_peak;
        share = share * fade + weight;
        weights[local] = weight;
        workgroupBarrier();

        weighted *= fade;
        for (var key = lane; key < count && lane < LANES; key += LANES) {
            weighted += weights[key] * value_quad(first + key, kv_head, local % QUADS);
        }
    }
    partials[local] = weighted;
    let total = workgroup_sum(thread, share);
    if local < QUADS {
        for (var other = 1u; other < LANES; other++) {
            weighted += partials[other * QUADS + local];
        }
        finish(split, row, local, weighted, peak, total);
    }
}
