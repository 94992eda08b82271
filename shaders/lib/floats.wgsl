// The ops of `map` on f32 bits. What WGSL leaves open is decided on integers.

#import special

fn comparable(a: vec4u, b: vec4u) -> vec4<bool> {
    return !(is_nan(a) | is_nan(b));
}

// A function that levels off has done so in f32 before 128.
fn leveled(a: vec4u) -> vec4f {
    return within(a, 128.0);
}

fn nan_where(undefined: vec4<bool>, value: vec4f) -> vec4u {
    return select(bits_of(value), vec4u(NAN), undefined);
}

fn if_finite(a: vec4u, whole: vec4f) -> vec4u {
    return select(a, bits_of(whole), is_finite(a));
}

fn f32_Copy(a: vec4u) -> vec4u { return a; }
fn f32_Add(a: vec4u, b: vec4u) -> vec4u { return ieee_add(a, b); }
fn f32_Sub(a: vec4u, b: vec4u) -> vec4u { return ieee_sub(a, b); }
fn f32_Mul(a: vec4u, b: vec4u) -> vec4u { return ieee_mul(a, b); }
fn f32_Div(a: vec4u, b: vec4u) -> vec4u { return ieee_div(a, b); }
fn f32_Pow(a: vec4u, b: vec4u) -> vec4u { return power(a, b); }
fn f32_Maximum(a: vec4u, b: vec4u) -> vec4u { return larger(a, b); }
fn f32_Minimum(a: vec4u, b: vec4u) -> vec4u { return smaller(a, b); }
fn f32_MulAdd(a: vec4u, b: vec4u, c: vec4u) -> vec4u { return ieee_add(ieee_mul(a, b), c); }
fn f32_Clamp(a: vec4u, b: vec4u, c: vec4u) -> vec4u { return smaller(larger(a, b), c); }
fn f32_Where(a: vec4u, b: vec4u, c: vec4u) -> vec4u { return select(c, b, a != vec4u()); }
fn f32_CopySign(a: vec4u, b: vec4u) -> vec4u { return magnitude(a) | sign_of(b); }

fn f32_Eq(a: vec4u, b: vec4u) -> vec4u { return vec4u((ordered(a) == ordered(b)) & comparable(a, b)); }
fn f32_Ne(a: vec4u, b: vec4u) -> vec4u { return 1u - f32_Eq(a, b); }
fn f32_Lt(a: vec4u, b: vec4u) -> vec4u { return vec4u((ordered(a) < ordered(b)) & comparable(a, b)); }
fn f32_Le(a: vec4u, b: vec4u) -> vec4u { return vec4u((ordered(a) <= ordered(b)) & comparable(a, b)); }
fn f32_IsNan(a: vec4u) -> vec4u { return vec4u(is_nan(a)); }
fn f32_IsFinite(a: vec4u) -> vec4u { return vec4u(is_finite(a)); }

fn f32_Neg(a: vec4u) -> vec4u { return a ^ vec4u(SIGN); }
fn f32_Abs(a: vec4u) -> vec4u { return magnitude(a); }
fn f32_Sign(a: vec4u) -> vec4u { return select(sign_of(a) | vec4u(ONE), vec4u(), is_zero(a) | is_nan(a)); }
fn f32_Floor(a: vec4u) -> vec4u { return if_finite(a, floor(floats(off_zero(a)))); }
fn f32_Ceil(a: vec4u) -> vec4u { return if_finite(a, ceil(floats(off_zero(a)))); }
fn f32_Round(a: vec4u) -> vec4u { return if_finite(a, round(floats(off_zero(a)))); }

fn f32_Exp(a: vec4u) -> vec4u { return ieee_exp(a); }
fn f32_Log(a: vec4u) -> vec4u { return ieee_log(a); }
fn f32_Sqrt(a: vec4u) -> vec4u { return ieee_sqrt(a); }
fn f32_Rsqrt(a: vec4u) -> vec4u { return ieee_rsqrt(a); }
fn f32_Sin(a: vec4u) -> vec4u { return nan_where(!is_finite(a), turned_sin(floats(a), 0u)); }
fn f32_Cos(a: vec4u) -> vec4u { return nan_where(!is_finite(a), turned_sin(floats(a), 1u)); }
fn f32_Erfc(a: vec4u) -> vec4u { return nan_where(is_nan(a), 2.0 * normal_cdf(-1.4142135 * leveled(a))); }

fn f32_Tanh(a: vec4u) -> vec4u { return nan_where(is_nan(a), safe_tanh(leveled(a))); }
fn f32_Sigmoid(a: vec4u) -> vec4u { return nan_where(is_nan(a), sigmoid(leveled(a))); }
fn f32_Silu(a: vec4u) -> vec4u { return ieee_mul(a, f32_Sigmoid(a)); }
fn f32_Gelu(a: vec4u) -> vec4u { return ieee_mul(a, bits_of(normal_cdf(leveled(a)))); }
fn f32_GeluTanh(a: vec4u) -> vec4u { return ieee_mul(a, bits_of(sigmoid(gelu_tanh_argument(leveled(a))))); }
fn f32_Swiglu(a: vec4u, b: vec4u) -> vec4u { return ieee_mul(f32_Silu(a), b); }

fn f32_TanhGrad(a: vec4u, b: vec4u) -> vec4u {
    let x = leveled(a);
    return ieee_mul(b, nan_where(is_nan(a), 4.0 * sigmoid(2.0 * x) * sigmoid(-2.0 * x)));
}

fn f32_SigmoidGrad(a: vec4u, b: vec4u) -> vec4u {
    let x = leveled(a);
    return ieee_mul(b, nan_where(is_nan(a), sigmoid(x) * sigmoid(-x)));
}

// This slope and the next two multiply infinity by zero, in PyTorch too.
fn f32_SiluGrad(a: vec4u, b: vec4u) -> vec4u {
    let x = leveled(a);
    return ieee_mul(b, nan_where(!is_finite(a), sigmoid(x) * (1.0 + x * sigmoid(-x))));
}

fn f32_GeluGrad(a: vec4u, b: vec4u) -> vec4u {
    let x = leveled(a);
    return ieee_mul(b, nan_where(!is_finite(a), normal_cdf(x) + x * 0.39894228 * exp(max(-0.5 * x * x, vec4f(-128.0)))));
}

fn f32_GeluTanhGrad(a: vec4u, b: vec4u) -> vec4u {
    let x = leveled(a);
    let u = gelu_tanh_argument(x);
    return ieee_mul(b, nan_where(!is_finite(a), sigmoid(u) * (1.0 + x * sigmoid(-u) * 1.5957691 * (1.0 + 0.134145 * x * x))));
}

// `c` is a sum of at most 2^31 exponentials of which the largest is one, or else NaN.
fn f32_Softmax(a: vec4u, b: vec4u, c: vec4u) -> vec4u {
    return nan_where(!is_finite(c), floats(ieee_exp(ieee_sub(a, b))) / floats(c));
}

fn f32_LogSoftmax(a: vec4u, b: vec4u, c: vec4u) -> vec4u {
    return ieee_sub(ieee_sub(a, b), ieee_log(c));
}

// The next three take a series near zero, where a difference from one would lose the digits.
fn near_zero(a: vec4u, series: vec4f, otherwise: vec4u) -> vec4u {
    return select(otherwise, bits_of(series), magnitude(a) < bits_of(vec4f(0.5)));
}

fn f32_Expm1(a: vec4u) -> vec4u {
    let x = within(a, 0.5);
    let high = 1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0 + x / 40320.0));
    let series = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * high))));
    return near_zero(a, series, ieee_sub(ieee_exp(a), vec4u(ONE)));
}

fn f32_Log1p(a: vec4u) -> vec4u {
    let x = within(a, 0.5);
    return near_zero(a, twice_atanh(x / (2.0 + x)), ieee_log(ieee_add(a, vec4u(ONE))));
}

fn f32_Erf(a: vec4u) -> vec4u {
    let x = within(a, 0.5);
    let s = x * x;
    let series = 1.1283792 * x * (1.0 + s * (-1.0 / 3.0 + s * (0.1 + s * (-1.0 / 42.0 + s * (1.0 / 216.0 - s / 1320.0)))));
    return near_zero(a, series, ieee_sub(vec4u(ONE), f32_Erfc(magnitude(a))) | sign_of(a));
}

// The angle of the point (b, a). The built-in may be off by 4,096 steps.
fn f32_Atan2(a: vec4u, b: vec4u) -> vec4u {
    let low = min(magnitude(a), magnitude(b));
    let high = max(magnitude(a), magnitude(b));
    let ratio = select(floats(ieee_div(low, high)), vec4f(high != vec4u()), low == high);
    let past_eighth = ratio > vec4f(0.41421357);
    let t = select(ratio, (ratio - 1.0) / (ratio + 1.0), past_eighth);
    let s = t * t;
    let tail = 1.0 / 9.0 - s * (1.0 / 11.0 - s * (1.0 / 13.0 - s / 15.0));
    var angle = t * (1.0 - s * (1.0 / 3.0 - s * (0.2 - s * (1.0 / 7.0 - s * tail)))) + 0.7853982 * vec4f(past_eighth);
    angle = select(angle, 1.5707964 - angle, magnitude(a) > magnitude(b));
    angle = select(angle, 3.1415927 - angle, b >= vec4u(SIGN));
    return nan_where(!comparable(a, b), angle) | sign_of(a);
}

// C's fmod, which is exact: a long division of the significands, eight bits at a time.
fn f32_Rem(a: vec4u, b: vec4u) -> vec4u {
    let above = decompose(a);
    let below = decompose(b);
    let divisor = bits_of(below.fraction) % MIN_NORMAL + MIN_NORMAL;
    var rest = (bits_of(above.fraction) % MIN_NORMAL + MIN_NORMAL) % divisor;
    var places = vec4u(max(above.exponent - below.exponent, vec4i()));
    for (var turn = 0u; turn < 35u && any(places != vec4u()); turn++) {
        let shift = min(places, vec4u(8u));
        rest = (rest << shift) % divisor;
        places -= shift;
    }
    let size = select(scaled(vec4f(rest), below.exponent - 23), vec4u(), rest == vec4u());
    let result = select(sign_of(a) | size, a, magnitude(a) < magnitude(b));
    return select(result, vec4u(NAN), !is_finite(a) | is_zero(b) | is_nan(b));
}
