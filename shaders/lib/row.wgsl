// Shares out the rows of a norm or a softmax. With SHARED a workgroup takes a row; without, for software adapters, an
// invocation does. Either way an invocation takes the four values at `first_value`, and at every STEP after that.
// The kernel supplies `compute_row`.

#import workgroup

#if SHARED
const STEP = THREADS * 4u;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    compute_row(thread, group_index(group));
}

fn first_value(thread: Thread) -> u32 {
    return thread.local * 4u;
}

fn row_sum(thread: Thread, sums: vec4f) -> f32 {
    return workgroup_sum(thread, sum4(sums));
}

fn row_max(thread: Thread, peaks: vec4f) -> f32 {
    return workgroup_max(thread, max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
}
#else
const STEP = 4u;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let row = thread_index(group, thread.local);
    if row < p.rows {
        compute_row(thread, row);
    }
}

fn first_value(thread: Thread) -> u32 {
    return 0u;
}

fn row_sum(thread: Thread, sums: vec4f) -> f32 {
    return sum4(sums);
}

fn row_max(thread: Thread, peaks: vec4f) -> f32 {
    return max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
}
#end

// Four values of the row at `start`, less `origin` and then `mean`. Lanes past the row's end are zero.
fn centered(start: u32, i: u32, origin: f32, mean: f32) -> vec4f {
    return select(vec4f(), opaque_floats(x_quad(start + i) - origin) - mean, IOTA < vec4u(p.len - i));
}

// The mean of the distances from `origin` in the row at `start`.
fn row_mean(thread: Thread, start: u32, origin: f32) -> f32 {
    var sums = vec4f();
    for (var i = first_value(thread); i < p.len; i += STEP) {
        sums += centered(start, i, origin, 0.0);
    }
    return row_sum(thread, sums) / f32(p.len);
}
