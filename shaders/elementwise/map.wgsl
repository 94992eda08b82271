// y = OP(a, b, c), value by value, with broadcasting. An absent input is a number from `p.scalars`.

#import walk
#import special

// For the ops that level off, the part that does: the whole function, or what multiplies an operand.
fn curve(x: vec4f) -> vec4f {
    switch OP {
        case Tanh: { return safe_tanh(x); }
        case Gelu: { return normal_cdf(x); }
        case GeluTanh: { return sigmoid(gelu_tanh_argument(x)); }
        case TanhGrad: { return 4.0 * sigmoid(2.0 * x) * sigmoid(-2.0 * x); }
        case SigmoidGrad: { return sigmoid(x) * sigmoid(-x); }
        case SiluGrad: { return sigmoid(x) * (1.0 + x * sigmoid(-x)); }
        case GeluGrad: { return normal_cdf(x) + x * 0.39894228 * exp(max(-0.5 * x * x, vec4f(-128.0))); }
        case GeluTanhGrad: {
            let u = gelu_tanh_argument(x);
            return sigmoid(u) * (1.0 + x * sigmoid(-u) * 1.5957691 * (1.0 + 0.134145 * x * x));
        }
        case Sigmoid, Silu, Swiglu, default: { return sigmoid(x); }
    }
}

// `curve` of f32 bits. Each is level in f32 before 128.
fn level_off(a: vec4u) -> vec4u {
    // These slopes multiply infinity by zero, in PyTorch too.
    let undefined = select(is_nan(a), !is_finite(a), OP == SiluGrad || OP == GeluGrad || OP == GeluTanhGrad);
    return select(bits_of(curve(within(a, 128.0))), vec4u(NAN), undefined);
}

fn to_whole(a: vec4u) -> vec4u {
    let x = floats(off_zero(a));
    let whole = select(select(round(x), ceil(x), OP == Ceil), floor(x), OP == Floor);
    return select(a, bits_of(whole), is_finite(a));
}

fn larger(a: vec4u, b: vec4u) -> vec4u {
    return select(a, b, ordered(b) > ordered(a));
}

fn smaller(a: vec4u, b: vec4u) -> vec4u {
    return larger(a ^ vec4u(SIGN), b ^ vec4u(SIGN)) ^ vec4u(SIGN);
}

// The result's f32 bits, or its value if y is u32. What WGSL leaves open is decided on integers.
fn apply(a: vec4u, b: vec4u, c: vec4u) -> vec4u {
#if INTEGERS
    let left = a;
    let right = b;
    let comparable = vec4(true);
#else
    let left = ordered(a);
    let right = ordered(b);
    let comparable = !(is_nan(a) | is_nan(b));
#end
    switch OP {
        case Eq: { return vec4u((left == right) & comparable); }
        case Ne: { return vec4u((left != right) | !comparable); }
        case Lt: { return vec4u((left < right) & comparable); }
        case Le: { return vec4u((left <= right) & comparable); }
        case IsNan: { return vec4u(is_nan(a)); }
        case IsFinite: { return vec4u(is_finite(a)); }
        case Where: { return select(c, b, a != vec4u()); }
        case Neg: { return a ^ vec4u(SIGN); }
        case Abs: { return magnitude(a); }
        case Sign: { return select((a & vec4u(SIGN)) | vec4u(ONE), vec4u(), (magnitude(a) == vec4u()) | is_nan(a)); }
        case Maximum: { return larger(a, b); }
        case Minimum: { return smaller(a, b); }
        case Clamp: { return smaller(larger(a, b), c); }
        case Floor, Ceil, Round: { return to_whole(a); }
        case Add: { return ieee_add(a, b); }
        case Sub: { return ieee_sub(a, b); }
        case Mul: { return ieee_mul(a, b); }
        case Div: { return ieee_div(a, b); }
        case MulAdd: { return ieee_add(ieee_mul(a, b), c); }
        case Pow: { return power(a, b); }
        case Exp: { return ieee_exp(a); }
        case Log: { return ieee_log(a); }
        case Sqrt: { return ieee_sqrt(a); }
        case Rsqrt: { return ieee_rsqrt(a); }
        case Sin, Cos: { return select(vec4u(NAN), bits_of(turned_sin(floats(a), u32(OP == Cos))), is_finite(a)); }
        case Tanh, Sigmoid: { return level_off(a); }
        case Silu, Gelu, GeluTanh: { return ieee_mul(a, level_off(a)); }
        case Swiglu: { return ieee_mul(ieee_mul(a, level_off(a)), b); }
        case TanhGrad, SigmoidGrad, SiluGrad, GeluGrad, GeluTanhGrad: { return ieee_mul(b, level_off(a)); }
        // `c` is a sum of at most 2^31 exponentials of which the largest is one, or else NaN.
        case Softmax: { return select(vec4u(NAN), bits_of(floats(ieee_exp(ieee_sub(a, b))) / floats(c)), is_finite(c)); }
        case LogSoftmax, default: { return ieee_sub(ieee_sub(a, b), ieee_log(c)); }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let i = thread_index(group, local) * 4u;
    if i >= p.len {
        return;
    }
    let at = locate4(i);
    var inputs = array(p.scalars.xxxx, p.scalars.yyyy, p.scalars.zzzz);
#if a
    inputs[0] = widen(select(a_TYPE, F32, INTEGERS != 0u), a_raw(at[0]));
#end
#if b
    inputs[1] = widen(select(b_TYPE, F32, INTEGERS != 0u), b_raw(at[1]));
#end
#if c
    inputs[2] = widen(select(c_TYPE, F32, INTEGERS != 0u), c_raw(at[2]));
#end
    let result = apply(inputs[0], inputs[1], inputs[2]);
    y_put(i, narrow(select(y_TYPE, F32, y_TYPE == U32), result, p.len - i), p.len - i);
}
