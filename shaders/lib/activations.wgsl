// Functions whose built-in forms overflow, or are too loose for a result within one bf16 step.

// The exponent is never positive, so nothing overflows.
fn sigmoid(x: vec4f) -> vec4f {
    let e = exp(-abs(within(bits_of(x), 128.0)));
    return select(e, vec4f(1.0), x >= vec4f()) / (1.0 + e);
}

fn silu(x: vec4f) -> vec4f {
    return x * sigmoid(x);
}
