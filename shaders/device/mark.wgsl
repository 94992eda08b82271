// Ends every submission. Metal can kill a command buffer without wgpu noticing, and a browser drops an invalid
// one. A submission's writes travel in a buffer of their own, and its number goes with them. If either buffer is
// lost, this count stops for good, and the next readback fails.

@compute @workgroup_size(THREADS)
fn main() {
    if p.submission == atomicLoad(&status.submissions) + 1u {
        atomicAdd(&status.submissions, 1u);
    }
}
