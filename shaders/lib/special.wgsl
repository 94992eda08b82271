// Elementary functions that WGSL lacks, or specifies too loosely for a result within one bf16 step.

#import activations

// Metal's own tanh is NaN above 45, and WGSL allows an absolute error that swamps small results.
fn safe_tanh(x: vec4f) -> vec4f {
    let e = exp(-2.0 * abs(x));
    let s = min(x * x, vec4f(1.0));
    let series = x + x * s * (-1.0 / 3.0 + s * (2.0 / 15.0 + s * (-17.0 / 315.0 + s * (62.0 / 2835.0))));
    return select(sign(x) * (1.0 - e) / (1.0 + e), series, abs(x) < vec4f(0.25));
}

// ln((1 + t) / (1 − t)), for t within 1/3 of zero.
fn twice_atanh(t: vec4f) -> vec4f {
    let s = t * t;
    let high = 2.0 / 9.0 + s * (2.0 / 11.0 + s * (2.0 / 13.0));
    return t * (2.0 + s * (2.0 / 3.0 + s * (2.0 / 5.0 + s * (2.0 / 7.0 + s * high))));
}

// Between 1/2 and 2, WGSL allows the built-in an absolute error, which swamps the result near 1.
fn precise_log(x: vec4f) -> vec4f {
    return select(log(x), twice_atanh(opaque_floats(x - 1.0) / (x + 1.0)), (x >= vec4f(0.5)) & (x <= vec4f(2.0)));
}

// The logarithm of f32 bits.
fn ieee_log(x: vec4u) -> vec4u {
    // A subnormal counts steps of 2^-149.
    let subnormal = x < vec4u(MIN_NORMAL);
    let finite = precise_log(select(floats(x), vec4f(x), subnormal)) - select(vec4f(), vec4f(103.27893), subnormal);
    let result = select(select(bits_of(finite), x, !is_finite(x)), vec4u(SIGN | INFINITY), is_zero(x));
    return select(result, vec4u(NAN), is_below_zero(x));
}

// sin(r + quadrant · π/2), for r within π/4 of zero. The built-in is only good to 2^-11, and only up to π.
fn quadrant_sin(r: vec4f, quadrant: vec4u) -> vec4f {
    let s = r * r;
    let sine = r + r * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s / 362880.0)));
    let cosine = 1.0 + s * (-0.5 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s / 40320.0)));
    let value = select(sine, cosine, (quadrant & vec4u(1u)) != vec4u());
    return select(value, -value, (quadrant & vec4u(2u)) != vec4u());
}

// The 32 bits of 2/π that end `last` places after the point.
fn two_over_pi(last: vec4u) -> vec4u {
    const WORDS = array(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
    let at = last / 32u;
    let high = vec4u(WORDS[at.x], WORDS[at.y], WORDS[at.z], WORDS[at.w]);
    let low = vec4u(WORDS[at.x + 1u], WORDS[at.y + 1u], WORDS[at.z + 1u], WORDS[at.w + 1u]);
    return (high << (last % 32u)) | ((low >> vec4u(1u)) >> (31u - last % 32u));
}

// sin(x + quarter_turns · π/2), for any x. As Payne and Hanek do, it takes |x| · 2/π modulo 4 on integers,
// with 62 bits after the point.
fn turned_sin(x: vec4f, quarter_turns: u32) -> vec4f {
    let size = magnitude(bitcast<vec4u>(x));
    let significand = (size & vec4u(0x7fffffu)) | vec4u(0x800000u);
    let place = max(size >> vec4u(23u), vec4u(120u)) - 120u;
    let middle = two_over_pi(place + 32u);
    let low = significand * middle + mul_high(significand, two_over_pi(place + 64u));
    let carry = vec4u(low < significand * middle);
    let high = significand * two_over_pi(place) + mul_high(significand, middle) + carry;

    let near_zero = abs(x) < vec4f(0.75);
    let quadrant = select((high + 0x20000000u) >> vec4u(30u), vec4u(), near_zero);
    let rest = vec4f(bitcast<vec4i>(high << vec4u(2u))) + vec4f(low) * 0x1p-30f;
    let r = select(rest * (1.5707964 * 0x1p-32), abs(x), near_zero);
    let negative = x < vec4f();
    return quadrant_sin(select(r, -r, negative), select(quadrant, 4u - quadrant, negative) + quarter_turns);
}

// The standard normal distribution function, with a small relative error even far into the lower tail.
// The polynomial is a least-squares fit of ln(erfc(z) / t) + z² for z up to 12.
fn normal_cdf(x: vec4f) -> vec4f {
    let z = min(abs(x) * 0.70710678, vec4f(12.0));
    let t = 1.0 / (1.0 + 0.5 * z);
    let u = t - 0.5;
    let high = 0.27904558 + u * (0.11065925 + u * (-0.26231424 + u * (-0.040302016 + u * 0.15775101)));
    let fit = -0.67179407 + u * (1.3452852 + u * (0.18936854 + u * (-0.37504301 + u * (-0.15777274 + u * high))));
    let tail = 0.5 * t * exp(fit - z * z);
    return select(1.0 - tail, tail, x < vec4f());
}

// Twice the argument of tanh in GELU's tanh form, which is then x · sigmoid(this).
fn gelu_tanh_argument(x: vec4f) -> vec4f {
    let bounded = clamp(x, vec4f(-20.0), vec4f(20.0));
    return 1.5957691 * (bounded + 0.044715 * bounded * bounded * bounded);
}

// The size of a power, for a finite base that is not zero.
fn power_size(base: vec4u, exponent: vec4f) -> vec4u {
    let size = floats(magnitude(base));
    let parts = decompose(base);
    // Near 1, a large exponent would magnify the built-in's absolute error.
    let near_one = (size > vec4f(0.75)) & (size < vec4f(1.5));
    let below_one = parts.exponent < vec4i();
    // Both terms have one sign, so neither cancels the other.
    let far = vec4f(parts.exponent + vec4i(below_one)) + log2(select(parts.fraction, 0.5 * parts.fraction, below_one));
    let doublings = clamp(exponent * select(far, precise_log(size) * 1.442695, near_one), vec4f(-256.0), vec4f(256.0));
    return scaled(exp2(opaque_floats(doublings - floor(doublings))), vec4i(floor(doublings)));
}

// C's pow, on f32 bits. The built-in has no negative bases, no zero and no infinity.
fn power(base: vec4u, exponent: vec4u) -> vec4u {
    // An infinite exponent acts as any huge even one does.
    let e = within(off_zero(exponent), 0x1p100f);
    let extreme = select(vec4u(), vec4u(INFINITY), is_zero(base) == is_below_zero(exponent));
    var result = select(power_size(base, e), extreme, is_zero(base) | is_infinite(base));
    result = select(result, vec4u(ONE), magnitude(base) == vec4u(ONE));
    let whole = e == floor(e);
    result |= select(vec4u(), sign_of(base), whole & (e * 0.5 != floor(e * 0.5)));
    let undefined = (is_below_zero(base) & !whole & is_finite(base)) | is_nan(base) | is_nan(exponent);
    return select(select(result, vec4u(NAN), undefined), vec4u(ONE), is_zero(exponent) | (base == vec4u(ONE)));
}
