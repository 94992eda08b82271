// Joins attention over several ranges of keys: each range weighs by its share of the softmax's sum.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let rows = p.queries * p.heads;
    let quads = ceil_div(p.head_dim, 4u);
    let row = thread_index(group, local) / quads;
    let d = thread_index(group, local) % quads * 4u;
    if row >= rows {
        return;
    }
    var peak = stats_at(row * 2u);
    for (var split = 1u; split < p.splits; split++) {
        peak = max(peak, stats_at((split * rows + row) * 2u));
    }
    var weighted = vec4f();
    var total = 0.0;
    for (var split = 0u; split < p.splits; split++) {
        let index = split * rows + row;
        let weight = exp_of(stats_at(index * 2u) - peak) * stats_at(index * 2u + 1u);
        weighted += weight * partial_quad(index * p.head_dim + d);
        total += weight;
    }
    y_store(row * p.head_dim + d, weighted / total, p.head_dim - d);
}
