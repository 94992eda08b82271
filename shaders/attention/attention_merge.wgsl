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
    for (var split = 0u; split < p.splits; split++) {
        peak = max(peak, partial_stats_at((split * rows + own) * 2u));
    }
    var weighted = vec4f();
    var total = 0.0;
    for (var split = 0u; split < p.splits; split++) {
        let index = split * rows + own;
        let weight = exp_of(partial_stats_at(index * 2u) - peak) * partial_stats_at(index * 2u + 1u);
        weighted += weight * partial_quad(index * p.value_dim + d);
        total += weight;
    }
    let index = row_index(span, row);
    y_store(index * p.value_dim + d, weighted / select(total, 1.0, total == 0.0), p.value_dim - d);
#if stats
    if d == 0u {
        stats_store(index * 2u, vec4f(peak, total, 0.0, 0.0), 2u);
    }
#end
}
