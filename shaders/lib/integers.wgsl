// Ops on the bits of integers, and casts. An i32 never wraps: a lane that would is noted, and then reported.

var<private> overflowed: vec4<bool>;
var<private> divided_by_zero: vec4<bool>;

// Tells the host of a fault in one of the `lanes` that hold results.
fn report_faults(lanes: vec4<bool>) {
    if any(divided_by_zero & lanes) {
        report(0u, DIVIDED_BY_ZERO);
    } else if any(overflowed & lanes) {
        report(0u, OVERFLOWED);
    }
}

fn is_negative(a: vec4u) -> vec4<bool> {
    return a >= vec4u(SIGN);
}

fn size_of(a: vec4u) -> vec4u {
    return select(a, 0u - a, is_negative(a));
}

fn with_sign(size: vec4u, negative: vec4<bool>) -> vec4u {
    overflowed |= size > SIGN - 1u + vec4u(negative);
    return select(size, 0u - size, negative);
}

fn divisor_of(b: vec4u) -> vec4u {
    divided_by_zero |= b == vec4u();
    return max(size_of(b), vec4u(1u));
}

fn f32_of_u32(a: vec4u) -> vec4u { return widen(U32, a); }
fn f32_of_i32(a: vec4u) -> vec4u { return widen(I32, a); }
fn u32_of_f32(a: vec4u) -> vec4u { return narrow(U32, a, 0u); }
fn u32_of_i32(a: vec4u) -> vec4u { return select(a, vec4u(), is_negative(a)); }
fn i32_of_u32(a: vec4u) -> vec4u { return with_sign(a, vec4(false)); }

fn i32_of_f32(a: vec4u) -> vec4u {
    overflowed |= is_nan(a);
    return with_sign(u32_of_f32(magnitude(a)), is_negative(a));
}

fn u32_Copy(a: vec4u) -> vec4u { return a; }
fn u32_Where(a: vec4u, b: vec4u, c: vec4u) -> vec4u { return select(c, b, a != vec4u()); }
fn u32_Eq(a: vec4u, b: vec4u) -> vec4u { return vec4u(a == b); }
fn u32_Ne(a: vec4u, b: vec4u) -> vec4u { return vec4u(a != b); }
fn u32_Lt(a: vec4u, b: vec4u) -> vec4u { return vec4u(a < b); }
fn u32_Le(a: vec4u, b: vec4u) -> vec4u { return vec4u(a <= b); }
fn u32_And(a: vec4u, b: vec4u) -> vec4u { return a & b; }
fn u32_Or(a: vec4u, b: vec4u) -> vec4u { return a | b; }
fn u32_Xor(a: vec4u, b: vec4u) -> vec4u { return a ^ b; }

fn i32_Copy(a: vec4u) -> vec4u { return a; }
fn i32_Where(a: vec4u, b: vec4u, c: vec4u) -> vec4u { return select(c, b, a != vec4u()); }
fn i32_Eq(a: vec4u, b: vec4u) -> vec4u { return vec4u(a == b); }
fn i32_Ne(a: vec4u, b: vec4u) -> vec4u { return vec4u(a != b); }
fn i32_Lt(a: vec4u, b: vec4u) -> vec4u { return vec4u(a + SIGN < b + SIGN); }
fn i32_Le(a: vec4u, b: vec4u) -> vec4u { return vec4u(a + SIGN <= b + SIGN); }
fn i32_And(a: vec4u, b: vec4u) -> vec4u { return a & b; }
fn i32_Or(a: vec4u, b: vec4u) -> vec4u { return a | b; }
fn i32_Xor(a: vec4u, b: vec4u) -> vec4u { return a ^ b; }

fn i32_Maximum(a: vec4u, b: vec4u) -> vec4u { return max(a + SIGN, b + SIGN) + SIGN; }
fn i32_Minimum(a: vec4u, b: vec4u) -> vec4u { return min(a + SIGN, b + SIGN) + SIGN; }
fn i32_Clamp(a: vec4u, b: vec4u, c: vec4u) -> vec4u { return i32_Minimum(i32_Maximum(a, b), c); }
fn i32_Neg(a: vec4u) -> vec4u { return with_sign(size_of(a), !is_negative(a)); }
fn i32_Abs(a: vec4u) -> vec4u { return with_sign(size_of(a), vec4(false)); }
fn i32_Sign(a: vec4u) -> vec4u { return with_sign(min(a, vec4u(1u)), is_negative(a)); }
fn i32_Div(a: vec4u, b: vec4u) -> vec4u { return with_sign(size_of(a) / divisor_of(b), is_negative(a ^ b)); }
fn i32_Rem(a: vec4u, b: vec4u) -> vec4u { return with_sign(size_of(a) % divisor_of(b), is_negative(a)); }

fn i32_Add(a: vec4u, b: vec4u) -> vec4u {
    overflowed |= is_negative((a ^ (a + b)) & ~(a ^ b));
    return a + b;
}

fn i32_Sub(a: vec4u, b: vec4u) -> vec4u {
    overflowed |= is_negative((a ^ (a - b)) & (a ^ b));
    return a - b;
}

fn i32_Mul(a: vec4u, b: vec4u) -> vec4u {
    overflowed |= mul_high(size_of(a), size_of(b)) != vec4u();
    return with_sign(size_of(a) * size_of(b), is_negative(a ^ b));
}

// A negative exponent gives zero, unless the base is 1 or −1. Any larger base overflows within 32 factors.
fn i32_Pow(a: vec4u, b: vec4u) -> vec4u {
    let is_unit = size_of(a) == vec4u(1u);
    let factors = select(u32_of_i32(b), b % 2u, is_unit);
    var result = vec4u(is_unit | !is_negative(b));
    for (var factor = 0u; factor < 32u; factor++) {
        result = i32_Mul(result, select(vec4u(1u), a, vec4u(factor) < factors));
    }
    return result;
}
