// Rotates the queries and keys of a fused QKV projection, and appends the keys and values to the KV cache.
// An invocation owns two neighbouring results.

#import rope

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
    if head < p.heads + p.kv_heads {
        let pair = rotated(i - d, head_scale(i - d), u32(head >= p.heads), token, d).xyxy;
        if head < p.heads {
            q_store((token * p.heads + head) * p.head_dim + d, pair, 2u);
        } else {
            keys_store((slot + head - p.heads) * p.head_dim + d, pair, 2u);
        }
    } else {
        values_store((slot + head - p.heads - p.kv_heads) * p.head_dim + d, qkv_quad(i), 2u);
    }
}
