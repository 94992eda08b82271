// Finds the values of up to three strided inputs for four neighbouring results.
// `p.axes[d]` holds the inputs' strides and then the length of axis `d`, innermost first.

fn locate(i: u32) -> vec3u {
    var rest = i;
    var at = p.offsets.xyz;
#unroll d INNER_AXES
    at += rest % p.axes[d].w * p.axes[d].xyz;
    rest /= p.axes[d].w;
#end
    return at + rest * p.axes[INNER_AXES].xyz;
}

// Element `n` of the result holds input `n`'s indices for results `i` to `i + 3`.
fn locate4(i: u32) -> array<vec4u, 3> {
    let a = locate(i);
#if WHOLE_QUADS
    // Where an input is known to be broadcast, its four loads become one.
    let step = p.axes[0].xyz * ((vec3u(ADVANCING) >> vec3u(0u, 1u, 2u)) & vec3u(1u));
    return array(a.x + IOTA * step.x, a.y + IOTA * step.y, a.z + IOTA * step.z);
#else
    let b = locate(i + 1u);
    let c = locate(i + 2u);
    let d = locate(i + 3u);
    return array(vec4u(a.x, b.x, c.x, d.x), vec4u(a.y, b.y, c.y, d.y), vec4u(a.z, b.z, c.z, d.z));
#end
}
