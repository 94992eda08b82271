// IEEE half precision, packed like bf16, so that `shader-f16` is never needed.

// Four values from two words, for arithmetic. Casts use `widen_f16`, which WGSL cannot flush.
fn unpack_f16(words: vec2u) -> vec4f {
    return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}

// f16 bits to f32 bits.
fn widen_f16(bits: vec4u) -> vec4u {
    let size = bits & vec4u(0x7fffu);
    let shifted = size << vec4u(13u);
    // A subnormal counts steps of 2^-24, and is a normal number in f32.
    let subnormal = bitcast<vec4u>(vec4f(size) * 0x1p-24f);
    var wide = select(shifted + 0x38000000u, subnormal, size < vec4u(0x400u));
    wide = select(wide, vec4u(INFINITY), size == vec4u(0x7c00u));
    wide = select(wide, shifted | vec4u(NAN), size > vec4u(0x7c00u));
    return wide | ((bits & vec4u(0x8000u)) << vec4u(16u));
}

// `value >> shift`, to nearest, ties to even.
fn shift_rounding(value: vec4u, shift: vec4u) -> vec4u {
    let under_half = (vec4u(1u) << (shift - 1u)) - 1u;
    return (value + under_half + ((value >> shift) & vec4u(1u))) >> shift;
}

// f32 bits to f16 bits: to nearest, ties to even, and to infinity from 65,520 on.
fn round_f16(bits: vec4u) -> vec4u {
    let size = magnitude(bits);
    let normal = min(shift_rounding(size - 0x38000000u, vec4u(13u)), vec4u(0x7c00u));
    let significand = (size & vec4u(0x7fffffu)) | vec4u(0x800000u);
    let subnormal = shift_rounding(significand, 126u - clamp(size >> vec4u(23u), vec4u(101u), vec4u(112u)));
    let nan = ((size >> vec4u(13u)) & vec4u(0x3ffu)) | vec4u(0x7e00u);
    let rounded = select(select(normal, subnormal, size < vec4u(0x38800000u)), nan, is_nan(bits));
    return rounded | ((bits >> vec4u(16u)) & vec4u(0x8000u));
}
