// Joins attention over several ranges of keys: each range weighs by its share of the softmax's sum.

#import spans

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let rows = p.spans * p.queries * p.heads;
    let quads = ceil_div(p.value_dim, 4u);
    let own = thread_index(group, local) / quads;
    let d = thread_index(group, local) % quads * 4u;
    if own >= rows {
        return;
    }
    let span = load_span(own / (p.queries * p.heads));
    let row = Row(p.first_query + own / p.heads % p.queries, own % p.heads);
    if row.query >= span.queries {
        return;
    }
    var peak = LOWEST;
    var weighted = vec4f();
    var total = 0.0;
    // Four ranges a turn, whose loads then wait together. Past the last, it is repeated with no weight.
    for (var first = 0u; first < p.splits; first += 4u) {
        let at = min(first + IOTA, vec4u(p.splits - 1u)) * rows + own;
        let peaks = floats(partial_stats_bits(at * 2u));
        let totals = select(vec4f(), floats(partial_stats_bits(at * 2u + 1u)), first + IOTA < vec4u(p.splits));
        var means: mat4x4f;
#unroll n 4
        means[n] = partial_quad(at[n] * p.value_dim + d);
#end
        let new_peak = max(peak, max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
        let fade = exp_of(peak - new_peak);
        let weights = floats(ieee_exp(bits_of(peaks - new_peak))) * totals;
        peak = new_peak;
        weighted = weighted * fade + means * weights;
        total = total * fade + sum4(weights);
    }
    let index = row_index(span, row);
    y_store(index * p.value_dim + d, weighted / select(total, 1.0, total == 0.0), p.value_dim - d);
#if stats
    if d == 0u {
        stats_store(index * 2u, vec4f(peak, total, 0.0, 0.0), 2u);
    }
#end
}
