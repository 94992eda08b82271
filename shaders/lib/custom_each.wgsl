// The entry point of a user's kernel that has none. It calls `each` for every value of the first output, `$`.

@compute @workgroup_size(bf_THREADS)
fn bf_main(@builtin(workgroup_id) bf_group: vec3u, @builtin(local_invocation_index) bf_local: u32) {
    let bf_index = bf_thread_index(bf_group, bf_local);
    if bf_index < $_len() {
        each(bf_index);
    }
}
