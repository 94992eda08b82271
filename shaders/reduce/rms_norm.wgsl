// y = x / sqrt(mean(x²) + eps) · weight, along each row, rounded once.
// With SHARED a workgroup takes a row; without, for software adapters, an invocation does.

#import workgroup

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
#if SHARED
    let row = group_index(group);
    let first = thread.local * 4u;
    const STEP = THREADS * 4u;
#else
    let row = thread_index(group, thread.local);
    let first = 0u;
    const STEP = 4u;
    if row >= p.rows {
        return;
    }
#end
    let start = row * p.len;
    var squares = vec4f();
    for (var i = first; i < p.len; i += STEP) {
        let values = x_head(start + i, p.len - i);
        squares += values * values;
    }
    var total = sum4(squares);
#if SHARED
    total = workgroup_sum(thread, total);
#end
    let scale = rsqrt_of(total / f32(p.len) + p.eps);
    for (var i = first; i < p.len; i += STEP) {
        y_store(start + i, x_quad(start + i) * scale * weight_quad(i), p.len - i);
    }
}
