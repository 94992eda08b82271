// Attention for many queries on hardware GPUs. A workgroup takes ROWS rows and stages KEYS keys at a time,
// then their values, in workgroup memory. LANES invocations share a row: its keys first, then its outputs,
// of which each has OWNED quads.

#import attention

const LANES = THREADS / ROWS;
// One quad of padding keeps the rows of a tile on different memory banks.
const PITCH = max(QUADS, VALUE_QUADS) + 1u;
// A mask can take a score down to `LOWEST`, so a hidden key is marked by bits that no score has.
const HIDDEN = SIGN | INFINITY;

var<workgroup> queries: array<vec4f, ROWS * PITCH>;
var<workgroup> staged: array<vec4f, KEYS * PITCH>;
var<workgroup> scores: array<u32, ROWS * KEYS>;

fn staged_score(key: u32, slot: u32) -> Score {
    let bits = scores[key * ROWS + slot];
    return Score(bitcast<f32>(select(bits, bitcast<u32>(LOWEST), bits == HIDDEN)), bits != HIDDEN);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let job = find_job(group, ROWS);
    let span = job.span;
    if job.first_row >= row_count(span) {
        return;
    }
    let slot = local / LANES;
    let lane = local % LANES;
    let row = find_row(span, job.kv_head, job.first_row + slot);
    let range = key_range(job, ROWS);

    for (var quad = lane; quad < QUADS; quad += LANES) {
        queries[slot * PITCH + quad] = scaled_query(span, row, quad);
    }
    var weighted: array<vec4f, OWNED>;
    var peak = LOWEST;
    var total = 0.0;
    for (var first = range.x; first < range.y; first += KEYS) {
        let count = min(KEYS, range.y - first);
        for (var i = local; i < count * QUADS; i += THREADS) {
            let key = i / QUADS;
            staged[key * PITCH + i % QUADS] = key_quad(key_place(span, job.kv_head, first + key).x, i % QUADS);
        }
        workgroupBarrier();
        for (var key = lane; key < count; key += LANES) {
            var products = vec4f();
#repeat quad QUADS
            products = fma(queries[slot * PITCH + quad], staged[key * PITCH + quad], products);
#end
            let score = score_of(span, row, first + key, sum4(products));
            scores[key * ROWS + slot] = select(HIDDEN, bitcast<u32>(score.value), score.seen);
        }
        workgroupBarrier();
        for (var i = local; i < count * VALUE_QUADS; i += THREADS) {
            let key = i / VALUE_QUADS;
            let quad = i % VALUE_QUADS;
            staged[key * PITCH + quad] = value_quad(key_place(span, job.kv_head, first + key).y, quad);
        }
        var new_peak = peak;
        for (var key = 0u; key < count; key++) {
            new_peak = max(new_peak, staged_score(key, slot).value);
        }
        let fade = exp_of(peak - new_peak);
        peak = new_peak;
        total *= fade;
#unroll n OWNED
        weighted[n] *= fade;
#end
        workgroupBarrier();
        for (var key = 0u; key < count; key++) {
            let weight = weight_of(staged_score(key, slot), peak);
            total += weight;
#unroll n OWNED
            weighted[n] += weight * staged[key * PITCH + min(lane + n * LANES, VALUE_QUADS - 1u)];
#end
        }
        workgroupBarrier();
    }
#unroll n OWNED
    if job.first_row + slot < row_count(span) && lane + n * LANES < VALUE_QUADS {
        finish(job, row, lane + n * LANES, weighted[n], peak, total);
    }
#end
}
