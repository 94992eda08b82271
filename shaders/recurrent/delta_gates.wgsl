// The terms of one chunk and head of a delta rule, which `ops/recurrent.rs` derives. An invocation stands for a row
// and a head, and works only where a chunk starts. In each matrix, column `s` says what token `s` gives the others.

#import delta
#import special

const IDENTITY = mat4x4f(1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1);
const EPS = 1e-6;

// ln(1 + eˣ), whose small results keep their digits.
fn softplus(x: vec4f) -> vec4f {
    let e = exp(-abs(within(bits_of(x), 128.0)));
    return max(x, vec4f()) + select(log(1.0 + e), twice_atanh(e / (2.0 + e)), e < vec4f(0.4));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let i = thread_index(group, local);
    let row = i / p.heads;
    let head = i % p.heads;
    if row >= p.rows {
        return;
    }
    let stretch = stretch_of(row);
    if (row - stretch.first_row) % 4u != 0u {
        return;
    }
    let starts = chunk_starts(stretch, row);
    let at = query_and_key_at(head);
    var keys_by_keys = mat4x4f();
    var queries_by_keys = mat4x4f();
    var squares = vec4f();
    for (var depth = 0u; depth < KEY_DIM; depth += 4u) {
        let q = transpose(block_at(starts + at.x, depth));
        let k = block_at(starts + at.y, depth);
        keys_by_keys += transpose(k) * k;
        queries_by_keys += q * k;
        squares += q[0] * q[0] + q[1] * q[1] + q[2] * q[2] + q[3] * q[3];
    }
    let key_squares = vec4f(keys_by_keys[0][0], keys_by_keys[1][1], keys_by_keys[2][2], keys_by_keys[3][3]);
    let key_scales = floats(ieee_rsqrt(bits_of(key_squares + EPS)));
    let query_scales = floats(ieee_rsqrt(bits_of((squares + EPS) * f32(KEY_DIM))));

    // A token past the end writes nothing, and lets nothing fade.
    let last = vec4u(stretch.first_row + stretch.rows - 1u);
    let is_live = row + IOTA <= last;
    let logits = min(row + IOTA, last) * p.gates_pitch + p.gates_at + head;
    let beta = select(vec4f(), sigmoid(floats(gates_bits(logits))), is_live);
    let steps = softplus(floats(gates_bits(logits + p.heads)) + rates_at(p.heads + head));
    let decay = select(vec4f(1.0), floats(ieee_exp(bits_of(-exp_of(rates_at(head)) * steps))), is_live);
    var fades = IDENTITY;
    fades[2] += fades[3] * decay[3];
    fades[1] += fades[2] * decay[2];
    fades[0] += fades[1] * decay[1];
    let faded = fades[0] * decay[0];

    var overlaps: mat4x4f;
    var reads: mat4x4f;
#unroll s 4
    let seen = fades[s] * key_scales[s];
    overlaps[s] = select(vec4f(), beta * seen * keys_by_keys[s] * key_scales, IOTA > vec4u(s));
    reads[s] = seen * queries_by_keys[s] * query_scales;
#end
    // The fourth power of `overlaps` is zero, so this is the inverse of its sum with the identity.
    let inverse = (IDENTITY - overlaps) * (IDENTITY + overlaps * overlaps);
    let first = i * TERMS;
#unroll s 4
    y_store(first + 4u * s, inverse[s] * beta[s], 4u);
    y_store(first + 16u + 4u * s, reads[s], 4u);
#end
    y_store(first + 32u, faded * key_scales, 4u);
    y_store(first + 36u, faded * query_scales, 4u);
    y_store(first + 40u, transpose(fades)[3] * key_scales, 4u);
    y_store(first + 44u, faded.wwww, 4u);
}
