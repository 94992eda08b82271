// Rotates the queries and keys of a fused QKV projection, and appends the keys and values to the KV cache.
// Value d of a head pairs with value d + head_dim / 2. An invocation owns two neighbouring results.

#input qkv       // [tokens, heads + 2 kv_heads, head_dim]
#input table     // [capacity, head_dim]: each position's cosines, then its sines
#output q        // [tokens, heads, head_dim]
#output keys     // [capacity, kv_heads, head_dim]
#output values   // as keys

fn rotated(head_start: u32, position: u32, d: u32) -> f32 {
    let pairs = p.head_dim / 2u;
    let upper = d >= pairs;
    let angle = position * p.head_dim + select(d, d - pairs, upper);
    let partner = qkv_at(head_start + select(d + pairs, d - pairs, upper));
    return qkv_at(head_start + d) * table_at(angle) + select(-partner, partner, upper) * table_at(angle + pairs);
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
    let position = p.position + token;
    if head >= p.heads + p.kv_heads {
        let at = (position * p.kv_heads + head - p.heads - p.kv_heads) * p.head_dim + d;
        values_store(at, vec4f(qkv_at(i), qkv_at(i + 1u), 0.0, 0.0), 2u);
        return;
    }
    let pair = vec4f(rotated(i - d, position, d), rotated(i - d, position, d + 1u), 0.0, 0.0);
    if head < p.heads {
        q_store((token * p.heads + head) * p.head_dim + d, pair, 2u);
    } else {
        keys_store((position * p.kv_heads + head - p.heads) * p.head_dim + d, pair, 2u);
    }
}
