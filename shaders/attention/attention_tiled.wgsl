// Attention for many queries on hardware GPUs, as two tiled matrix products. A workgroup takes 32 rows and 64 keys
// at a time. Sixteen lanes share four rows: each scores four of the keys, and then sums OWNED quads of the values.
// Operands pass through workgroup memory a slice at a time, so heads of every width get the same tile.

#import attention
#import outer

const ROWS = 32u;
const KEYS = 64u;
const LANES = 16u;
// The quads of depth in a slice of keys and queries. One of padding keeps their rows on different memory banks.
const SLICE = 8u;
const PITCH = SLICE + 1u;
// A slice of values has SLICE_KEYS keys of this many quads.
const WIDTH = OWNED * LANES;

// All of WebGPU's default 16 KiB. Scoring uses it as keys [KEYS, PITCH], queries [ROWS, PITCH] and a quad for each
// invocation; summing as values [SLICE_KEYS, WIDTH] and weights [ROWS / 4, KEYS], a quad holding four rows.
var<workgroup> staged: array<vec4f, 1024>;
const QUERIES_AT = KEYS * PITCH;
const OWN_AT = 1024u - THREADS;
const WEIGHTS_AT = 512u;

// Column `j` holds the products of the invocation's four rows with key `first + lane + j · LANES`.
fn products_with(job: Job, first: u32, last: u32, local: u32) -> mat4x4f {
    // For staging, SLICE neighbours share a key or a row.
    const AT_ONCE = THREADS / SLICE;
    var places: vec4u;
#unroll n 4
    places[n] = key_place(job.span, job.kv_head, min(first + local / SLICE + n * AT_ONCE, last)).x;
#end
    var products = mat4x4f();
    for (var start = 0u; start < QUADS; start += SLICE) {
        let quad = min(start + local % SLICE, QUADS - 1u);
        let slot = local / SLICE * PITCH + local % SLICE;
        var fetched: array<vec4f, 6>;
#unroll n 4
        fetched[n] = key_quad(places[n], quad);
#end
#unroll n 2
        let row = find_row(job.span, job.kv_head, job.first_row + local / SLICE + n * AT_ONCE);
        fetched[4u + n] = scaled_query(job.span, row, quad, 1.0);
#end
        workgroupBarrier();
#unroll n 6
        staged[slot + n * AT_ONCE * PITCH] = fetched[n];
#end
        workgroupBarrier();
        for (var d = 0u; d < min(SLICE, QUADS - start); d++) {
            let own_keys = by_depth(local % LANES * PITCH + d, LANES * PITCH);
            let own_queries = by_depth(QUERIES_AT + local / LANES * 4u * PITCH + d, PITCH);
#unroll i 4
            products = add_outer(products, own_keys[i], own_queries[i]);
#end
        }
    }
    return products;
}

// Four staged quads `step` apart. Column `i` holds the `i`th value of each.
fn by_depth(at: u32, step: u32) -> mat4x4f {
    return transpose(mat4x4f(staged[at], staged[at + step], staged[at + 2u * step], staged[at + 3u * step]));
}

// Folds a quad over the lanes that share four rows. Every invocation must call it.
fn across_lanes(local: u32, own: vec4f, maximum: bool) -> vec4f {
    staged[OWN_AT + local] = own;
    workgroupBarrier();
    let first = OWN_AT + local / LANES * LANES;
    var result = staged[first];
    for (var lane = 1u; lane < LANES; lane++) {
        result = select(result + staged[first + lane], max(result, staged[first + lane]), maximum);
    }
    workgroupBarrier();
    return result;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let job = find_job(group, ROWS);
    let span = job.span;
    if job.first_row >= row_count(span) {
        return;
    }
    let range = key_range(job, ROWS);
    let lane = local % LANES;
    let first_row = job.first_row + local / LANES * 4u;
    let weights_at = WEIGHTS_AT + local / LANES * KEYS;

    // A quad holds one number for each of the four rows, and so do the columns of a matrix of sums.
    var weighted: array<mat4x4f, OWNED>;
    var peaks = vec4f(LOWEST);
    var totals = vec4f();
    for (var first = range.x; first < range.y; first += KEYS) {
        let products = products_with(job, first, range.y - 1u, local);
        var scores: array<Score, 16>;
        var new_peaks = peaks;
#unroll r 4
        let row = find_row(span, job.kv_head, first_row + r);
#unroll j 4
        let key = first + lane + j * LANES;
        scores[4u * j + r] = only_if(key < range.y, score_of(span, row, min(key, range.y - 1u), products[j][r]));
        new_peaks[r] = max(new_peaks[r], scores[4u * j + r].value);
#end
#end
        new_peaks = across_lanes(local, new_peaks, true);
        let fades = floats(ieee_exp(bits_of(peaks - new_peaks)));
        peaks = new_peaks;
        totals *= fades;
#unroll j 4
        var weights: vec4f;
#unroll r 4
        weights[r] = weight_of(scores[4u * j + r], peaks[r]);
#end
        totals += weights;
        staged[weights_at + lane + j * LANES] = weights;
#end
#unroll n OWNED
#unroll r 4
        weighted[n][r] *= fades[r];
#end
#end

        for (var start = 0u; start < min(KEYS, range.y - first); start += SLICE_KEYS) {
            var fetched: array<vec4f, 4>;
#unroll n 4
            let i = local + n * THREADS;
            let at = key_place(span, job.kv_head, min(first + start + i / WIDTH, range.y - 1u)).y;
            fetched[n] = value_quad(at, min(i % WIDTH, VALUE_QUADS - 1u));
#end
            workgroupBarrier();
#unroll n 4
            staged[local + n * THREADS] = fetched[n];
#end
            workgroupBarrier();
            for (var key = 0u; key < SLICE_KEYS; key += 2u) {
#unroll next 2
                let weights = staged[weights_at + start + key + next];
#unroll n OWNED
                weighted[n] = add_outer(weighted[n], weights, staged[(key + next) * WIDTH + n * LANES + lane]);
#end
#end
            }
        }
    }

    workgroupBarrier();
    totals = across_lanes(local, totals, false);
#unroll r 4
    let row = find_row(span, job.kv_head, first_row + r);
#unroll n OWNED
    if first_row + r < row_count(span) && lane + n * LANES < VALUE_QUADS {
        finish(job, row, lane + n * LANES, weighted[n][r], peaks[r], totals[r]);
    }
#end
#end
}
