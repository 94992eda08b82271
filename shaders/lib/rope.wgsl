// Rotates a head of `qkv`. Value d pairs with value d + rotary / 2, and those from `rotary` on stay.
// BACKWARDS turns the other way.

// What RMS-normalises the head that starts at `start`, before its weights.
fn head_scale(start: u32) -> f32 {
#if norms
    var squares = vec4f();
    for (var i = 0u; i < p.head_dim; i += 4u) {
        let quad = qkv_head(start + i, p.head_dim - i);
        squares += quad * quad;
    }
    return rsqrt_of(sum4(squares) / f32(p.head_dim) + p.eps);
#else
    return 1.0;
#end
}

// Values d and d + 1 of that head. `kind` is 0 for a query and 1 for a key.
fn rotated(start: u32, scale: f32, kind: u32, token: u32, d: u32) -> vec2f {
    let pairs = p.rotary / 2u;
    let own = vec2u(d, d + 1u);
    let upper = own >= vec2u(pairs);
    let angle = token * p.rotary + select(own, own - pairs, upper);
    // The two values, then their partners.
    let at = vec4u(own, select(own + pairs, own - pairs, upper));
    var x = bitcast<vec4f>(qkv_bits(start + at));
#if norms
    x *= scale * bitcast<vec4f>(norms_bits(kind * p.head_dim + at));
#end
    let turn = bitcast<vec4f>(table_bits(vec4u(angle, angle + pairs)));
    let turned = x.xy * turn.xy + select(-x.zw, x.zw, upper != vec2(BACKWARDS == 1u)) * turn.zw;
    return select(x.xy, turned, d < p.rotary);
}
