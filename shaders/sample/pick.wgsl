// Draws a token from the largest logits, so that the next step can start before the host has seen it.
// The draw is among the fewest candidates whose probabilities reach `top_p`, less those under `min_p` of the
// likeliest. One invocation does it all.

fn weight(rank: u32) -> f32 {
    // The bound keeps the quotient finite at any temperature.
    return exp(max(values_at(p.first + rank) - values_at(p.first), -100.0 * p.temperature) / p.temperature);
}

@compute @workgroup_size(THREADS)
fn main() {
    var total = 0.0;
    for (var rank = 0u; rank < p.k; rank++) {
        total += weight(rank);
    }
    var kept = 1u;
    var mass = weight(0u);
    for (; kept < p.k && mass < p.top_p * total && weight(kept) >= p.min_p; kept++) {
        mass += weight(kept);
    }
    var rank = 0u;
    var below = weight(0u);
    for (; rank + 1u < kept && below <= p.random * mass; rank++) {
        below += weight(rank + 1u);
    }
    let ends = values_raw(p.first + vec4u(0u, p.k - 1u, 0u, 0u));
    y_put(3u * p.row, vec4u(indices_raw_at(p.first + rank), ends.xyz), 3u);
}
