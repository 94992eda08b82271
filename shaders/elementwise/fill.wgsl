// Makes a tensor from nothing. `FillOp` says what `p.a` and `p.b` mean for each op.

#import threefry
#import special

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let i = thread_index(group, local) * 4u;
    if i >= p.len {
        return;
    }
    let count = p.len - i;
    let a = bitcast<f32>(p.a);
    let b = bitcast<f32>(p.b);
    let key = vec2u(p.seed_low, p.seed_high);
    switch OP {
        case Arange: {
            if y_TYPE == U32 || y_TYPE == I32 {
                y_put(i, p.a + (i + IOTA) * p.b, count);
            } else {
                y_store(i, a + vec4f(i + IOTA) * b, count);
            }
        }
        case Uniform: {
            y_store(i, min(a + unit_interval(random_bits(key, 0u, i)) * b, vec4f(p.ceiling)), count);
        }
        case Normal: {
            // Box and Muller: two uniform numbers give two normal ones.
            let u = unit_interval(random_bits(key, 0u, i));
            let radius = sqrt(-2.0 * precise_log(1.0 - u.xxzz));
            let quadrant = round(4.0 * u.yyww);
            let wave = quadrant_sin((4.0 * u.yyww - quadrant) * 1.5707964, vec4u(quadrant) + vec4u(1u, 0u, 1u, 0u));
            y_store(i, a + radius * wave * b, count);
        }
        case Full, default: {
            y_put(i, vec4u(p.a), count);
        }
    }
}
