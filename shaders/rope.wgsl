// Rotates the queries and keys of a fused QKV projection, and appends the keys and values to the KV cache.
// Value d of a head pairs with value d + head_dim / 2. An invocation owns two neighbouring results.

#input qkv       // [tokens, heads + 2 kv_heads, head_dim]
#input table     // [tokens, head_dim]: each token's cosines, then its sines
#input norms     // [2, head_dim]: weights that RMS-normalise each query, and each key, first
#output q        // [tokens, heads, head_dim]
#output keys     // [capacity, kv_heads, head_dim]
#output values   // as keys

// Values d and d + 1 of the head that starts at `start`, rotated. `kind` is 0 for a query and 1 for a key.
fn rotated(start: u32, kind: u32, token: u32, d: u32) -> vec4f {
    let pairs = p.head_dim / 2u;
    let own = vec2u(d, d + 1u);
    let upper = own >= vec2u(pairs);
    let angle = token * p.head_dim + select(own, own - pairs, upper);
    // The two values, then their partners.
    let at = vec4u(own, select(own + pairs, own - pairs, upper));
    var x = bitcast<vec4f>(qkv_bits(start + at));
#if norms
    var squares = vec4f();
    for (var i = 0u; i < p.head_dim; i += 4u) {
        let quad = qkv_head(start + i, p.head_dim - i);
        squares += quad * quad;
    }
    x *= inverseSqrt(sum4(squares) / f32(p.head_dim) + p.eps) * bitcast<vec4f>(norms_bits(kind * p.head_dim + at));
#end
    let turn = bitcast<vec4f>(table_bits(vec4u(angle, angle + pairs)));
    return vec4f(x.xy * turn.xy + select(-x.zw, x.zw, upper) * turn.zw, 0.0, 0.0);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let i = thread_index(group, local) * 2u;
    let all_heads = p.heads + 2u * p.kv_heads;
    let d = i % p.head_dim;
    let head = i / p.head_dim % all_heads;
    let token = i / (p.head_dim * all_heads);
    if token >= p.tokens {
        return;
    }
    let slot = (p.position + token) % p.capacity * p.kv_heads;
    if head < p.heads {
        q_store((token * p.heads + head) * p.head_dim + d, rotated(i - d, 0u, token, d), 2u);
    } else if head < p.heads + p.kv_heads {
        keys_store((slot + head - p.heads) * p.head_dim + d, rotated(i - d, 1u, token, d), 2u);
    } else {
        values_store((slot + head - p.heads - p.kv_heads) * p.head_dim + d, qkv_quad(i), 2u);
    }
}
