// bfloat16 is the upper half of an f32. Two of them share a word, the first in the low half.

// Four values from two words. Widening is exact, and costs a shift or a mask.
fn unpack_bf16(words: vec2u) -> vec4f {
    let low = words << vec2u(16u);
    let high = words & vec2u(0xffff0000u);
    return bitcast<vec4f>(vec4u(low.x, high.x, low.y, high.y));
}

// bf16 bits to f32 bits.
fn widen_bf16(bits: vec4u) -> vec4u {
    return bits << vec4u(16u);
}

// f32 bits to bf16 bits: to nearest, ties to even. Integer arithmetic alone, because float arithmetic may
// flush subnormals and lose NaN.
fn round_bf16(bits: vec4u) -> vec4u {
    let upper = bits >> vec4u(16u);
    let rounded = (bits + 0x7fffu + (upper & vec4u(1u))) >> vec4u(16u);
    return select(rounded, upper | vec4u(0x40u), is_nan(bits));
}
