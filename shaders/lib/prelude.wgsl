// What every kernel starts with. `Params`, `Status`, `BadLookup`, `Span` and the storage types' names come from Rust.

#import bits
#import ieee
#import bf16
#import f16

@group(0) @binding(0) var<uniform> p: Params;
@group(0) @binding(1) var<storage, read_write> status: Status;

const IOTA = vec4u(0u, 1u, 2u, 3u);

fn group_index(group: vec3u) -> u32 {
    return p.first_group + group.x;
}

fn thread_index(group: vec3u, local: u32) -> u32 {
    return group_index(group) * THREADS + local;
}

fn ceil_div(a: u32, b: u32) -> u32 {
    return (a + b - 1u) / b;
}

fn sum4(v: vec4f) -> f32 {
    return (v.x + v.y) + (v.z + v.w);
}

// Stored bits to f32 bits.
fn widen(dtype: u32, raw: vec4u) -> vec4u {
    switch dtype {
        case BF16: { return widen_bf16(raw); }
        case F16: { return widen_f16(raw); }
        case U32: { return bitcast<vec4u>(vec4f(raw)); }
        case I32: { return bitcast<vec4u>(vec4f(bitcast<vec4i>(raw))); }
        default: { return raw; }
    }
}

// f32 bits to stored bits: the one place where results are rounded, and where overflow is counted.
// Only the first `count` lanes hold results. No arithmetic is regrouped across it, so fusing changes no value.
fn narrow(dtype: u32, result: vec4u, count: u32) -> vec4u {
    let bits = opaque(result);
    if dtype == F32 {
        return bits;
    }
    if dtype == U32 {
        let whole = vec4u(bitcast<vec4f>(select(bits, vec4u(), bits > vec4u(INFINITY))));
        return select(whole, vec4u(0xffffffffu), (bits >= vec4u(0x4f800000u)) & (bits <= vec4u(INFINITY)));
    }
    var raw = round_bf16(bits);
    var infinity = 0x7f80u;
    if dtype == F16 {
        raw = round_f16(bits);
        infinity = 0x7c00u;
    }
    let overflowed = ((raw & vec4u(0x7fffu)) == vec4u(infinity)) & is_finite(bits) & (IOTA < vec4u(count));
    if any(overflowed) {
        atomicAdd(&status.overflows, dot(vec4u(overflowed), vec4u(1u)));
    }
    return raw;
}

// A cast. Between equal types it is a move, which keeps every bit.
fn convert(source: u32, destination: u32, raw: vec4u, count: u32) -> vec4u {
    if source == destination {
        return raw;
    }
    return narrow(destination, widen(source, raw), count);
}
