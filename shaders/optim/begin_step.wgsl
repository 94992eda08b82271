// Decides, on the device, whether an optimiser step is taken and how far its gradients are clipped.

@compute @workgroup_size(THREADS)
fn main() {
    let total = squares_raw_at(0u);
    var now = clock_quad(0u);
    if is_finite(vec4u(total)).x {
        let norm = floats(ieee_sqrt(vec4u(total))).x;
        let scale = select(1.0, min(1.0, p.max_norm / (norm + 1e-6)), p.max_norm > 0.0);
        now = vec4f(scale, now.y, now.z + p.rate1 * (1.0 - now.z), now.w + p.rate2 * (1.0 - now.w));
    } else {
        atomicAdd(&status.skipped_steps, 1u);
        let in_a_row = u32(max(-now.x, 0.0)) % MAX_SKIPS + 1u;
        if in_a_row == MAX_SKIPS {
            atomicAdd(&status.stalls, 1u);
            atomicStore(&status.last_stall, p.serial);
        }
        now = vec4f(-f32(in_a_row), now.y + 1.0, now.zw);
    }
    clock_store(0u, now, 4u);
}
