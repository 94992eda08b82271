// Declares the tensor `$` and its loads. Indices count values, not words.
//
// An aligned tensor is only ever accessed four neighbours at a time, from a multiple of four, so it is bound
// as vectors. Buffers are padded to whole vectors.

#if $_ALIGNED
#if $_PACKED
@group(0) @binding($_BINDING) var<storage, $_ACCESS> $: array<vec2u>;

fn $_raw(at: vec4u) -> vec4u {
    return ($[$_inside(at.x / 4u)].xxyy >> vec4u(0u, 16u, 0u, 16u)) & vec4u(0xffffu);
}
#else
@group(0) @binding($_BINDING) var<storage, $_ACCESS> $: array<vec4u>;

fn $_raw(at: vec4u) -> vec4u {
    return $[$_inside(at.x / 4u)];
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

#if $_ALIGNED
// The four values from `4 · i` on.
fn $_vector(i: u32) -> vec4f {
#if $_PACKED
    if $_TYPE == BF16 {
        return unpack_bf16($[$_inside(i)]);
    }
    return unpack_f16($[$_inside(i)]);
#else
    return bitcast<vec4f>(widen($_TYPE, $[$_inside(i)]));
#end
}
#end

// The four values from `i` on.
fn $_quad(i: u32) -> vec4f {
#if $_ALIGNED
    return $_vector(i >> 2u);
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
