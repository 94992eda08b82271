// Shares out the rows of a norm or a softmax. With SHARED a workgroup takes a row; without, for software adapters, an
// invocation does. Either way an invocation takes the four values at `first_value`, and at every STEP after that.

#import workgroup

#if SHARED
const STEP = THREADS * 4u;

fn row_of(group: vec3u, thread: Thread) -> u32 {
    return group_index(group);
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

// It may be past the last row.
fn row_of(group: vec3u, thread: Thread) -> u32 {
    return thread_index(group, thread.local);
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
