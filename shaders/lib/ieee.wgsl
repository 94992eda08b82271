// Arithmetic on f32 bits that gives IEEE's result for every input. WGSL promises nothing where an operand or the
// result is infinite or NaN, nor outside a function's domain, and it may take a subnormal for zero. So each
// function decides those cases on the bits, and uses the GPU's own result only for the others.

const ONE = 0x3f800000u;
const MIN_NORMAL = 0x00800000u;

fn is_zero(bits: vec4u) -> vec4<bool> {
    return magnitude(bits) == vec4u();
}

fn is_infinite(bits: vec4u) -> vec4<bool> {
    return magnitude(bits) == vec4u(INFINITY);
}

// −0 is not below zero, and a NaN with its sign set is.
fn is_below_zero(bits: vec4u) -> vec4<bool> {
    return bits > vec4u(SIGN);
}

fn sign_of(bits: vec4u) -> vec4u {
    return bits & vec4u(SIGN);
}

fn floats(bits: vec4u) -> vec4f {
    return bitcast<vec4f>(bits);
}

fn bits_of(values: vec4f) -> vec4u {
    return bitcast<vec4u>(values);
}

// The same bits, of which the compiler knows nothing. Fast math may regroup arithmetic, and may take its results for
// finite. It can do neither across this, since it cannot tell that a parameter is always zero.
fn opaque(bits: vec4u) -> vec4u {
    return bits ^ vec4u(p.zero);
}

fn opaque_floats(values: vec4f) -> vec4f {
    return floats(opaque(bits_of(values)));
}

// The value, but no further from zero than `limit`. NaN gives the limit too.
fn within(bits: vec4u, limit: f32) -> vec4f {
    return floats(sign_of(bits) | min(magnitude(bits), bits_of(vec4f(limit))));
}

// A subnormal becomes the least normal number of its sign, so that it stays apart from zero.
fn off_zero(bits: vec4u) -> vec4u {
    return select(sign_of(bits) | max(magnitude(bits), vec4u(MIN_NORMAL)), bits, is_zero(bits));
}

// A finite magnitude that is not zero, as fraction · 2^exponent with the fraction in [1, 2).
struct Parts {
    fraction: vec4f,
    exponent: vec4i,
}

fn decompose(bits: vec4u) -> Parts {
    let size = magnitude(bits);
    // A subnormal counts steps of 2^-149.
    let subnormal = size < vec4u(MIN_NORMAL);
    let normal = select(size, bits_of(vec4f(size)), subnormal);
    let bias = select(vec4i(127), vec4i(127 + 149), subnormal);
    return Parts(floats(normal % MIN_NORMAL + ONE), vec4i(normal / MIN_NORMAL) - bias);
}

// A positive normal `value` times 2^`exponent`. It overflows to infinity, and flushes to zero.
fn scaled(value: vec4f, exponent: vec4i) -> vec4u {
    let biased = vec4i(bits_of(value) / MIN_NORMAL) + exponent;
    let normal = bits_of(value) % MIN_NORMAL + vec4u(biased) * MIN_NORMAL;
    return select(select(normal, vec4u(INFINITY), biased >= vec4i(255)), vec4u(), biased <= vec4i());
}

// NaN wins, here and in the next.
fn larger(a: vec4u, b: vec4u) -> vec4u {
    return select(a, b, ordered(b) > ordered(a));
}

fn smaller(a: vec4u, b: vec4u) -> vec4u {
    return larger(a ^ vec4u(SIGN), b ^ vec4u(SIGN)) ^ vec4u(SIGN);
}

fn ieee_add(a: vec4u, b: vec4u) -> vec4u {
    let sum = select(select(opaque(bits_of(floats(a) + floats(b))), b, !is_finite(b)), a, !is_finite(a));
    return select(sum, vec4u(NAN), is_nan(b) | (is_infinite(a) & ((a ^ b) == vec4u(SIGN))));
}

fn ieee_sub(a: vec4u, b: vec4u) -> vec4u {
    return ieee_add(a, b ^ vec4u(SIGN));
}

fn ieee_mul(a: vec4u, b: vec4u) -> vec4u {
    let larger = max(magnitude(a), magnitude(b));
    let special = select(sign_of(a ^ b) | larger, vec4u(NAN), min(magnitude(a), magnitude(b)) == vec4u());
    return select(special, opaque(bits_of(floats(a) * floats(b))), is_finite(larger));
}

// By way of the fractions, since WGSL's division needs a divisor between 2^-126 and 2^126.
fn ieee_div(a: vec4u, b: vec4u) -> vec4u {
    let above = decompose(a);
    let below = decompose(b);
    let vanishes = is_zero(a) | is_infinite(b);
    let explodes = is_infinite(a) | is_zero(b);
    let size = scaled(above.fraction / below.fraction, above.exponent - below.exponent);
    let quotient = sign_of(a ^ b) | select(select(size, vec4u(INFINITY), explodes), vec4u(), vanishes);
    return select(quotient, vec4u(NAN), (vanishes & explodes) | is_nan(a) | is_nan(b));
}

fn ieee_exp(x: vec4u) -> vec4u {
    // The largest argument with a finite result.
    const LARGEST = 88.72283;
    let bounded = within(x, 128.0);
    let result = select(bits_of(exp(min(bounded, vec4f(LARGEST)))), vec4u(INFINITY), bounded > vec4f(LARGEST));
    return select(result, x, is_nan(x));
}

// A magnitude that a root may take: a subnormal comes times 2^150, as a whole number.
fn radicand(x: vec4u) -> vec4f {
    let size = magnitude(x);
    return select(floats(size), vec4f(size * 2u), size < vec4u(MIN_NORMAL));
}

fn ieee_sqrt(x: vec4u) -> vec4u {
    let root = sqrt(radicand(x)) * select(vec4f(1.0), vec4f(0x1p-75f), x < vec4u(MIN_NORMAL));
    return select(select(bits_of(root), x, is_zero(x) | !is_finite(x)), vec4u(NAN), is_below_zero(x));
}

fn ieee_rsqrt(x: vec4u) -> vec4u {
    let root = inverseSqrt(radicand(x)) * select(vec4f(1.0), vec4f(0x1p75f), x < vec4u(MIN_NORMAL));
    // Zero and infinity trade places, and keep their sign.
    let result = select(bits_of(root), x ^ vec4u(INFINITY), is_zero(x) | is_infinite(x));
    return select(result, vec4u(NAN), is_below_zero(x) | is_nan(x));
}

// These two are for fused kernels, which hold their values as floats.

fn exp_of(x: f32) -> f32 {
    return floats(ieee_exp(bits_of(vec4f(x)))).x;
}

fn rsqrt_of(x: f32) -> f32 {
    return floats(ieee_rsqrt(bits_of(vec4f(x)))).x;
}
