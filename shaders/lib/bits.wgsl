// Questions about f32 values, answered on their bits. Fast math may assume that no float is NaN or
// infinite, and may take a subnormal for zero.

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const NAN = 0x7fc00000u;

fn magnitude(bits: vec4u) -> vec4u {
    return bits & vec4u(~SIGN);
}

fn is_nan(bits: vec4u) -> vec4<bool> {
    return magnitude(bits) > vec4u(INFINITY);
}

fn is_finite(bits: vec4u) -> vec4<bool> {
    return magnitude(bits) < vec4u(INFINITY);
}

// Integers in the order of the floats. The two zeros are equal, and NaN is above everything.
fn ordered(bits: vec4u) -> vec4u {
    let size = magnitude(bits);
    return select(select(SIGN + size, SIGN - size, bits >= vec4u(SIGN)), vec4u(0xffffffffu), is_nan(bits));
}

// The upper word of a · b.
fn mul_high(a: vec4u, b: vec4u) -> vec4u {
    const HALF = 0x10000u;
    let middle = (a / HALF) * (b % HALF) + (a % HALF) * (b % HALF) / HALF;
    return (a / HALF) * (b / HALF) + middle / HALF + ((a % HALF) * (b / HALF) + middle % HALF) / HALF;
}
