// Threefry-2x32 with 20 rounds (Salmon et al., 2011): random bits as a function of a key and a counter,
// so that every back end draws the same numbers in any order.

fn threefry_round(x: vec4u, bits: u32) -> vec4u {
    let sum = x.xz + x.yw;
    let mixed = ((x.yw << vec2u(bits)) | (x.yw >> vec2u(32u - bits))) ^ sum;
    return vec4u(sum.x, mixed.x, sum.y, mixed.y);
}

// Words `i` to `i + 3` of a stream; `i` is even.
fn random_bits(key: vec2u, stream: u32, i: u32) -> vec4u {
    var keys = vec3u(key, key.x ^ key.y ^ 0x1bd11bdau);
    var x = vec4u(i / 2u, stream, i / 2u + 1u, stream) + keys.xyxy;
    for (var n = 1u; n <= 5u; n++) {
        let bits = select(vec4u(17u, 29u, 16u, 24u), vec4u(13u, 15u, 26u, 6u), n % 2u == 1u);
        x = threefry_round(threefry_round(threefry_round(threefry_round(x, bits.x), bits.y), bits.z), bits.w);
        keys = keys.yzx;
        x += keys.xyxy + vec4u(0u, n, 0u, n);
    }
    return x;
}

// In [0, 1), in steps of 2^-24.
fn unit_interval(bits: vec4u) -> vec4f {
    return vec4f(bits >> vec4u(8u)) * 0x1p-24f;
}
