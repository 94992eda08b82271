// y = OP(a, b, c), value by value, with broadcasting. An absent input is a number from `p.scalars`.

#input a
#input b
#input c
#output y
#import walk
#import special

const ONE = 0x3f800000u;

// Ops that compute in f32.
fn arithmetic(a: vec4f, b: vec4f, c: vec4f) -> vec4f {
    switch OP {
        case Add: { return a + b; }
        case Sub: { return a - b; }
        case Mul: { return a * b; }
        case Div: { return a / b; }
        case MulAdd: { return fma(a, b, c); }
        case Exp: { return exp(a); }
        case Log: { return precise_log(a); }
        case Sqrt: { return sqrt(a); }
        case Rsqrt: { return inverseSqrt(a); }
        case Sin: { return turned_sin(a, 0u); }
        case Cos: { return turned_sin(a, 1u); }
        case Floor: { return floor(a); }
        case Ceil: { return ceil(a); }
        case Round: { return round(a); }
        case Tanh: { return safe_tanh(a); }
        case Sigmoid: { return sigmoid(a); }
        case Silu: { return silu(a); }
        case Gelu: { return a * normal_cdf(a); }
        case GeluTanh: { return a * sigmoid(gelu_tanh_argument(a)); }
        case Swiglu: { return silu(a) * b; }
        case TanhGrad: { return b * 4.0 * sigmoid(2.0 * a) * sigmoid(-2.0 * a); }
        case SigmoidGrad: { return b * sigmoid(a) * sigmoid(-a); }
        case SiluGrad: { return b * sigmoid(a) * (1.0 + a * sigmoid(-a)); }
        case GeluGrad: {
            let x = clamp(a, vec4f(-20.0), vec4f(20.0));
            return b * (normal_cdf(x) + x * 0.39894228 * exp(-0.5 * x * x));
        }
        case GeluTanhGrad: {
            let x = clamp(a, vec4f(-20.0), vec4f(20.0));
            let u = gelu_tanh_argument(x);
            return b * sigmoid(u) * (1.0 + x * sigmoid(-u) * 1.5957691 * (1.0 + 0.134145 * x * x));
        }
        case Softmax: { return exp(max(a - b, vec4f(-200.0))) / c; }
        case LogSoftmax, default: { return (a - b) - precise_log(c); }
    }
}

fn larger(a: vec4u, b: vec4u) -> vec4u {
    return select(a, b, ordered(b) > ordered(a));
}

fn smaller(a: vec4u, b: vec4u) -> vec4u {
    return larger(a ^ vec4u(SIGN), b ^ vec4u(SIGN)) ^ vec4u(SIGN);
}

// The result's f32 bits, or its value if y is u32. Ops that only choose or compare stay on integers.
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
        case Pow: { return power(a, b); }
        default: {
            let result = bitcast<vec4u>(arithmetic(bitcast<vec4f>(a), bitcast<vec4f>(b), bitcast<vec4f>(c)));
            // `min`, `clamp` and fast math may each drop a NaN.
            let undefined = select(is_nan(a), !is_finite(a), OP == Sin || OP == Cos);
            return select(result, vec4u(NAN), undefined | is_nan(b) | is_nan(c));
        }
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
