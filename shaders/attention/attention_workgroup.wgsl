// Attention for decoding on hardware GPUs. A workgroup takes one head of one query. For each tile,
// an invocation scores one key; then the invocations regroup as [LANES, VALUE_QUADS] to sum the values.
// With SUBGROUPS this is `attention_subgroup`.

#import attention
#import workgroup

const LANES = THREADS / VALUE_QUADS;

var<workgroup> query: array<vec4f, QUADS>;
var<workgroup> weights: array<f32, THREADS>;
var<workgroup> value_places: array<u32, THREADS>;
var<workgroup> partials: array<vec4f, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let job = find_job(group, 1u);
    let span = job.span;
    if job.first_row >= row_count(span) {
        return;
    }
    let row = find_row(span, job.kv_head, job.first_row);
    let range = key_range(job, 1u);
    let local = thread.local;
    let lane = local / VALUE_QUADS;

    var weighted = vec4f();
    var peak = LOWEST;
    var share = 0.0;
    if local < QUADS {
        query[local] = scaled_query(span, row, local);
    }
#if ROTATES
    if job.split == 0u {
        var product = 0.0;
        if local < QUADS {
            let token = new_token(job, local, job.first_row == 0u);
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
        var score = Score(LOWEST, false);
        var at = vec2u();
        if local < count {
            at = key_place(span, job.kv_head, first + local);
            var products = vec4f();
#repeat quad QUADS
            products = fma(query[quad], key_quad(at.x, quad), products);
#end
            score = score_of(span, row, first + local, sum4(products));
        }
        let new_peak = max(peak, workgroup_max(thread, score.value));
        let fade = exp_of(peak - new_peak);
        let weight = weight_of(score, new_peak);
        peak = new_peak;
        share = share * fade + weight;
        weights[local] = weight;
        value_places[local] = at.y;
        workgroupBarrier();

        weighted *= fade;
        for (var key = lane; key < count && lane < LANES; key += LANES) {
            weighted += weights[key] * value_quad(value_places[key], local % VALUE_QUADS);
        }
    }
    partials[local] = weighted;
    let total = workgroup_sum(thread, share);
    if local < VALUE_QUADS {
        for (var other = 1u; other < LANES; other++) {
            weighted += partials[other * VALUE_QUADS + local];
        }
        finish(job, row, local, weighted, peak, total);
    }
}
