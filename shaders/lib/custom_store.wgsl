// The stores of a user's kernel to its output `$`. One outside the tensor is dropped.
//
// Our own kernels give each word to one invocation. Here any two may write the halves of a word, hence the atomics.

fn $_store_bits(i: u32, raw: u32) {
    if i >= $_len() {
        return;
    }
#if $_PACKED
    let shift = i % 2u * 16u;
    atomicAnd(&bf_words_$[i / 2u], ~(0xffffu << shift));
    atomicOr(&bf_words_$[i / 2u], (raw & 0xffffu) << shift);
#else
    atomicStore(&bf_words_$[i], raw);
#end
}

// The stored bits of values from `i` on, of which only those inside the tensor can overflow.
fn bf_round_$(i: u32, values: vec4f, count: u32) -> vec4u {
    if $_TYPE == bf_I32 {
        return bitcast<vec4u>(vec4i(values));
    }
    return bf_narrow($_TYPE, bitcast<vec4u>(values), min(count, $_len() - min(i, $_len())));
}

fn $_store(i: u32, value: f32) {
    $_store_bits(i, bf_round_$(i, vec4f(value), 1u).x);
}

fn $_store4(i: u32, values: vec4f) {
    let raw = bf_round_$(i, values, 4u);
#if $_PACKED
    if i % 2u == 0u && i / 2u + 1u < $_len() / 2u {
        atomicStore(&bf_words_$[i / 2u], raw.x | (raw.y << 16u));
        atomicStore(&bf_words_$[i / 2u + 1u], raw.z | (raw.w << 16u));
        return;
    }
#end
    $_store_bits(i, raw.x);
    $_store_bits(i + 1u, raw.y);
    $_store_bits(i + 2u, raw.z);
    $_store_bits(i + 3u, raw.w);
}
