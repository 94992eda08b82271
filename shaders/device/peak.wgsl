// Work that nothing but the hardware limits, for benchmarks to measure against.
//   with x   y = the XOR of READS words of x each, dealt out in any way
//   without  y[i] = Σ over CHAINS chains of `turns` steps v ← v · factor + term, from v = i + chain

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let i = thread_index(group, local) * 4u;
#if x
    var all = vec4u();
    let first = group_index(group) * THREADS * READS + local;
#unroll turn READS
    all ^= x_raw(vec4u((first + turn * THREADS) * 4u));
#end
    y_put(i, all, 4u);
#else
    let factor = vec4f(p.factor);
    let term = vec4f(p.term);
    var total = vec4f();
    // Twelve at a time hide an instruction's latency, and still fit in registers.
    for (var first = 0u; first < CHAINS; first += 12u) {
        var chains: array<vec4f, 12>;
#unroll chain 12
        chains[chain] = vec4f(i + first + chain + IOTA);
#end
        for (var turn = 0u; turn < p.turns; turn += 4u) {
#unroll chain 12
            chains[chain] = fma(fma(fma(fma(chains[chain], factor, term), factor, term), factor, term), factor, term);
#end
        }
#unroll chain 12
        total += chains[chain];
#end
    }
    y_store(i, total, 4u);
#end
}
