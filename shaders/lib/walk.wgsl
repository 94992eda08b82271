// Finds the values of a strided slot for four neighbouring results. Axes count from the innermost.

fn locate(slot: u32, i: u32) -> u32 {
    var rest = i;
    var at = p.offsets[slot / 4u][slot % 4u];
#unroll d INNER_AXES
    at += rest % p.lens[d / 4u][d % 4u] * p.strides[slot][d / 4u][d % 4u];
    rest /= p.lens[d / 4u][d % 4u];
#end
    return at + rest * p.strides[slot][INNER_AXES / 4u][INNER_AXES % 4u];
}

// The slot's indices for results `i` to `i + 3`.
fn locate4(slot: u32, i: u32) -> vec4u {
#if WHOLE_QUADS
    // Where an input is known to be broadcast, its four loads become one.
    return locate(slot, i) + IOTA * p.strides[slot][0].x * ((ADVANCING >> slot) & 1u);
#else
    return vec4u(locate(slot, i), locate(slot, i + 1u), locate(slot, i + 2u), locate(slot, i + 3u));
#end
}
