// Ends every submission. Metal can kill a command buffer without wgpu noticing, and a browser drops an
// invalid one; either way this count falls behind the host's, and the next readback fails.

@compute @workgroup_size(THREADS)
fn main() {
    atomicAdd(&status.submissions, 1u);
}
