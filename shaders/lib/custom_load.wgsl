// What a user's kernel may ask of its tensor `$`. Indices count values, and one outside the tensor reads as zero.
//
// The names of the other library files get the prefix `bf_` there, which leaves theirs to the user.

fn $_len() -> u32 {
    return params.bf_sizes[$_SLOT * 3].x;
}

fn $_dim() -> u32 {
    return params.bf_sizes[$_SLOT * 3].y;
}

// An axis may count from the end. One that the tensor lacks has length one.
fn $_shape(axis: i32) -> u32 {
    let at = u32(select(axis, axis + i32($_dim()), axis < 0));
    if at >= $_dim() {
        return 1u;
    }
    return params.bf_sizes[$_SLOT * 3 + 1 + at / 4u][at % 4u];
}

fn $_load_bits(i: u32) -> u32 {
    if i >= $_len() {
        return 0u;
    }
#if $_PACKED
    return (bf_word_$(i / 2u) >> (i % 2u * 16u)) & 0xffffu;
#else
    return bf_word_$(i);
#end
}

fn $_load(i: u32) -> f32 {
    return bitcast<f32>(bf_widen($_TYPE, vec4u($_load_bits(i))).x);
}

fn $_load4(i: u32) -> vec4f {
    let raw = vec4u($_load_bits(i), $_load_bits(i + 1u), $_load_bits(i + 2u), $_load_bits(i + 3u));
    return bitcast<vec4f>(bf_widen($_TYPE, raw));
}

#if $_WRITTEN
@group(0) @binding($_BINDING) var<storage, read_write> bf_words_$: array<atomic<u32>>;

fn bf_word_$(i: u32) -> u32 {
    return atomicLoad(&bf_words_$[i]);
}
#else
@group(0) @binding($_BINDING) var<storage, read> bf_words_$: array<u32>;

fn bf_word_$(i: u32) -> u32 {
    return bf_words_$[i];
}
#end
