// Declares the tensor `$` and its loads. Indices count values, not words.
//
// An aligned tensor is only ever accessed four neighbours at a time, from a multiple of four, so it is bound
// as vectors. A wide one is packed, and is bound as vectors of eight. Buffers are padded to whole vectors.

#if $_ALIGNED
#if $_PACKED
alias $_Vector = vec2u;

fn $_raw(at: vec4u) -> vec4u {
    return ($_stored(at.x / 4u).xxyy >> vec4u(0u, 16u, 0u, 16u)) & vec4u(0xffffu);
}

fn $_widen(words: vec2u) -> vec4f {
    if $_TYPE == BF16 {
        return unpack_bf16(words);
    }
    return unpack_f16(words);
}
#else
alias $_Vector = vec4u;

fn $_raw(at: vec4u) -> vec4u {
    return $_stored(at.x / 4u);
}

fn $_widen(words: vec4u) -> vec4f {
    return bitcast<vec4f>(widen($_TYPE, words));
}
#end

#if $_WIDE
@group(0) @binding($_BINDING) var<storage, $_ACCESS> $: array<vec4u>;

fn $_stored(i: u32) -> vec2u {
    let words = $[$_inside(i / 2u)];
    return select(words.xy, words.zw, i % 2u == 1u);
}
#else
@group(0) @binding($_BINDING) var<storage, $_ACCESS> $: array<$_Vector>;

// The words of the four values from `4 · i` on.
fn $_stored(i: u32) -> $_Vector {
    return $[$_inside(i)];
}
#end
#else
@group(0) @binding($_BINDING) var<storage, $_ACCESS> $: array<u32>;

// Lanes past the end of a tensor are loaded and then ignored, hence the clamp.
fn $_raw_at(i: u32) -> u32 {
#if $_PACKED
    return ($[min(i / 2u, arrayLength(&$) - 1u)] >> (i % 2u * 16u)) & 0xffffu;
#else
    return $[min(i, arrayLength(&$) - 1u)];
#end
}

fn $_raw(at: vec4u) -> vec4u {
    return vec4u($_raw_at(at.x), $_raw_at(at.y), $_raw_at(at.z), $_raw_at(at.w));
}

fn $_at(i: u32) -> f32 {
    return bitcast<f32>(widen($_TYPE, vec4u($_raw_at(i))).x);
}
#end

// Natively some shaders run without bounds checks. The crate's own tests see that they need none.
fn $_inside(i: u32) -> u32 {
#if AUDITED
    if i >= arrayLength(&$) {
        atomicAdd(&status.stray_accesses, 1u);
    }
#end
    return i;
}

// The f32 bits of four values.
fn $_bits(at: vec4u) -> vec4u {
    return widen($_TYPE, $_raw(at));
}

// The four values from `i` on.
fn $_quad(i: u32) -> vec4f {
#if $_ALIGNED
    return $_widen($_stored(i >> 2u));
#else
    return bitcast<vec4f>($_bits(i + IOTA));
#end
}

// As `$_quad`, in a row with `count` values left: lanes past its end are zero. Aligned rows end on a quad.
fn $_head(i: u32, count: u32) -> vec4f {
#if $_ALIGNED
    return $_quad(i);
#else
    return bitcast<vec4f>(select(vec4u(), $_bits(i + IOTA), IOTA < vec4u(count)));
#end
}
