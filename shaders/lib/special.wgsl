// Elementary functions that WGSL lacks, or specifies too loosely for a result within one bf16 step.

#import activations

// Metal's own tanh is NaN above 45, and WGSL allows an absolute error that swamps small results.
fn safe_tanh(x: vec4f) -> vec4f {
    let e = exp(-2.0 * abs(x));
    let s = min(x * x, vec4f(1.0));
    let series = x + x * s * (-1.0 / 3.0 + s * (2.0 / 15.0 + s * (-17.0 / 315.0 + s * (62.0 / 2835.0))));
    return select(sign(x) * (1.0 - e) / (1.0 + e), series, abs(x) < vec4f(0.25));
}

// sin(x + quarter_turns · π/2). The built-in is only good to 2^-11, and only between -π and π.
fn turned_sin(x: vec4f, quarter_turns: i32) -> vec4f {
    let turns = round(x * 0.63661977);
    // π/2 in parts, the first three so short that their products are exact up to 65,536 turns.
    var r = fma(turns, vec4f(-1.5703125), x);
    r = fma(turns, vec4f(-0x1.fap-12f), r);
    r = fma(turns, vec4f(-0x1.54p-20f), r);
    r = clamp(fma(turns, vec4f(-9.920936e-10), r), vec4f(-1.0), vec4f(1.0));
    let s = r * r;
    let sine = r + r * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s / 362880.0)));
    let cosine = 1.0 + s * (-0.5 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s / 40320.0)));
    let quadrant = vec4i(turns) + quarter_turns;
    let value = select(sine, cosine, (quadrant & vec4i(1)) != vec4i());
    return select(value, -value, (quadrant & vec4i(2)) != vec4i());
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

// C's pow, on f32 bits. The built-in has no negative bases and no zero.
fn power(base: vec4u, exponent: vec4u) -> vec4u {
    let e = bitcast<vec4f>(exponent);
    let size = magnitude(base);
    let zero = size == vec4u();
    var result = bitcast<vec4u>(exp2(e * log2(select(bitcast<vec4f>(size), vec4f(1.0), zero))));
    result = select(result, select(vec4u(), vec4u(INFINITY), e < vec4f()), zero);
    let whole = e == floor(e);
    result |= select(vec4u(), base & vec4u(SIGN), whole & (e * 0.5 != floor(e * 0.5)));
    let undefined = ((base > vec4u(SIGN)) & !whole & is_finite(base)) | is_nan(base) | is_nan(exponent);
    let one = bitcast<vec4u>(vec4f(1.0));
    return select(select(result, vec4u(NAN), undefined), one, (magnitude(exponent) == vec4u()) | (base == one));
}
