// y = x, made contiguous and cast to y's type.

#import walk

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let i = thread_index(group, local) * 4u;
    if i < p.len {
        y_put(i, convert(x_TYPE, y_TYPE, x_raw(locate4(i)[0]), p.len - i), p.len - i);
    }
}
