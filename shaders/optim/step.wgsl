// One optimiser step on one parameter, in place: AdamW if there are second moments, otherwise SGD.

#import threefry

// Moves each value to one of its two neighbours in the weight's type, the nearer with the greater chance,
// so that the mean is the value itself. Takes and gives f32 bits.
fn dithered(bits: vec4u, random: vec4u) -> vec4u {
    if weight_TYPE == F32 {
        return bits;
    }
    let dropped = vec4u(select(0xffffu, 0x1fffu, weight_TYPE == F16));
    var result = (bits + (random & dropped)) & ~dropped;
    if weight_TYPE == F16 {
        // Below 2^-14, f16 has even steps of 2^-24.
        let tiny = magnitude(bits) < vec4u(0x38800000u);
        let steps = bitcast<vec4f>(select(vec4u(), magnitude(bits), tiny)) * 0x1p24f;
        let whole = floor(steps) + vec4f(unit_interval(random) < fract(steps));
        result = select(result, bitcast<vec4u>(whole * 0x1p-24f) | (bits & vec4u(SIGN)), tiny);
    }
    return select(bits, result, is_finite(bits));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let i = thread_index(group, local) * 4u;
    let now = clock_quad(0u);
    if i >= p.len || now.x < 0.0 {
        return;
    }
    let count = p.len - i;
#if master
    var w = master_quad(i);
#else
    var w = weight_quad(i);
#end
    var g = gradient_quad(i) * now.x;
#if second
    let m = first_quad(i) + p.rate1 * (g - first_quad(i));
    let v = second_quad(i) + p.rate2 * (g * g - second_quad(i));
    first_store(i, m, count);
    second_store(i, v, count);
    let spread = floats(ieee_sqrt(bits_of(v / now.w))) + p.eps;
    let direction = floats(ieee_div(bits_of(m / now.z), bits_of(spread)));
    // The change is subtracted as a whole, since each of its terms alone may round away.
    w -= opaque_floats(p.learning_rate * (p.weight_decay * w + direction));
#else
    g += p.weight_decay * w;
#if first
    g += p.momentum * first_quad(i);
    first_store(i, g, count);
#end
    w -= opaque_floats(p.learning_rate * g);
#end
#if master
    master_store(i, w, count);
#end
    var bits = bitcast<vec4u>(w);
#if STOCHASTIC
    bits = dithered(bits, random_bits(vec2u(p.seed_low, p.seed_high), p.stream, i));
#end
    weight_put(i, narrow(weight_TYPE, bits, count), count);
}
