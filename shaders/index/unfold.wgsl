// Lays out every sliding window of an image as a column, for convolution and pooling.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let len = p.planes * p.kernel.x * p.kernel.y * p.out.x * p.out.y;
    let i = thread_index(group, local) * 4u;
    if i >= len {
        return;
    }
    let at = min(i + IOTA, vec4u(len - 1u));
    let tap = at / (p.out.x * p.out.y);
    let plane = tap / (p.kernel.x * p.kernel.y);
    // Padding wraps around to a large number, and so falls outside too. A band of rows has negative padding.
    let row = at / p.out.y % p.out.x * p.stride.x + tap / p.kernel.y % p.kernel.x * p.dilation.x - p.padding.x;
    let column = at % p.out.y * p.stride.y + tap % p.kernel.y * p.dilation.y - p.padding.y;
    let inside = (row < vec4u(p.size.x)) & (column < vec4u(p.size.y));
    y_put(i, select(vec4u(p.fill), x_raw((plane * p.size.x + row) * p.size.y + column), inside), len - i);
}
