// Attention's gradient for hardware GPUs. A workgroup takes ROWS owners and stages OTHERS others at a time in
// workgroup memory, each as its front and then its back. LANES invocations share an owner: its pairs first, then
// its sums, of which each has OWNED quads.

#import attention_grad

const LANES = THREADS / ROWS;
const BOTH = QUADS + VALUE_QUADS;
// One quad of padding keeps the rows of a tile on different memory banks.
const PITCH = BOTH + 1u;
// The quads that have a gradient: a query's back has none.
const SUMMED = QUADS + BY_KEY * VALUE_QUADS;

var<workgroup> owners: array<vec4f, ROWS * PITCH>;
var<workgroup> staged: array<vec4f, OTHERS * PITCH>;
var<workgroup> pairs: array<vec2f, ROWS * OTHERS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let job = find_job(group, ROWS);
    let span = job.span;
    if job.first_owner >= owner_count(span) {
        return;
    }
    let slot = local / LANES;
    let lane = local % LANES;
    let owner = owner_side(span, job.kv_head, job.first_owner + slot);
    let is_owner = job.first_owner + slot < owner_count(span);
    let at = result_place(span, job.kv_head, owner);

    for (var quad = lane; quad < BOTH; quad += LANES) {
        if quad < QUADS {
            owners[slot * PITCH + quad] = owner_front(owner, quad);
        } else {
            owners[slot * PITCH + quad] = owner_back(owner, quad - QUADS);
        }
    }
    var sums: array<vec4f, OWNED>;
    for (var first = job.others.x; first < job.others.y; first += OTHERS) {
        let count = min(OTHERS, job.others.y - first);
        for (var i = local; i < count * BOTH; i += THREADS) {
            let other = other_side(span, job.kv_head, first + i / BOTH);
            let quad = i % BOTH;
            if quad < QUADS {
                staged[i / BOTH * PITCH + quad] = other_front(other, quad);
            } else {
                staged[i / BOTH * PITCH + quad] = other_back(other, quad - QUADS);
            }
        }
        workgroupBarrier();
        for (var i = lane; i < count; i += LANES) {
            var fronts = vec4f();
            var backs = vec4f();
#repeat quad QUADS
            fronts = fma(owners[slot * PITCH + quad], staged[i * PITCH + quad], fronts);
#end
#repeat quad VALUE_QUADS
            backs = fma(owners[slot * PITCH + QUADS + quad], staged[i * PITCH + QUADS + quad], backs);
#end
            let pair = terms(span, owner, other_side(span, job.kv_head, first + i), sum4(fronts), sum4(backs));
            pairs[i * ROWS + slot] = pair;
            if OP == Scores && is_owner {
                y_store(at + first + i, pair.xxxx, 1u);
            }
        }
        workgroupBarrier();
        for (var i = 0u; i < count; i++) {
            let pair = pairs[i * ROWS + slot];
#unroll n OWNED
            let quad = min(lane + n * LANES, SUMMED - 1u);
            sums[n] += select(pair.y, pair.x, quad < QUADS) * staged[i * PITCH + quad];
#end
        }
        workgroupBarrier();
    }
    if OP == Scores || !is_owner {
        return;
    }
#unroll n OWNED
    let quad = lane + n * LANES;
    if quad < QUADS {
        finish_front(at, quad, sums[n]);
    } else if quad < SUMMED {
        finish_back(at, quad - QUADS, sums[n]);
    }
#end
}
