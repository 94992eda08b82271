// y = formula(x0, x1, …), value by value, with broadcasting. `formula` is written by `shader/formula.rs`. It calls
// one function for each term, which is named after the term's domain and op, such as `f32_Add`.

#import walk
#import floats
#import lookup
#import integers

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let i = thread_index(group, local) * 4u;
    if i >= p.len {
        return;
    }
    let count = p.len - i;
    // A second pass computes the same values, whose overflows have been counted.
    let raw = formula(i, select(count, 0u, p.half == 1u));
#if FILLS
    y_put(i, raw, count);
#else
    let at = locate4(OUTPUT, i);
#if y_ALIGNED
    y_put(at.x, raw, 4u);
#else
#unroll lane 4
    if lane < count {
        y_put_one(at[lane], raw[lane], p.half);
    }
#end
#end
#end
#if CAN_FAIL
    report_faults(IOTA < vec4u(count));
#end
}
