// The gradient of `unfold`: each pixel sums its copies in all windows.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let len = p.planes * p.size.x * p.size.y;
    let i = thread_index(group, local) * 4u;
    if i >= len {
        return;
    }
    let at = min(i + IOTA, vec4u(len - 1u));
    let plane = at / (p.size.x * p.size.y);
    let taps = p.kernel.x * p.kernel.y;
    var sums = vec4f();
    for (var tap = 0u; tap < taps; tap++) {
        // A window that would start before the image wraps around, and so falls outside.
        let top = at / p.size.y % p.size.x + p.padding.x - tap / p.kernel.y * p.dilation.x;
        let left = at % p.size.y + p.padding.y - tap % p.kernel.y * p.dilation.y;
        let row = top / p.stride.x;
        let column = left / p.stride.y;
        let on_grid = (row * p.stride.x == top) & (column * p.stride.y == left);
        let inside = on_grid & (row < vec4u(p.out.x)) & (column < vec4u(p.out.y));
        let bits = x_bits(((plane * taps + tap) * p.out.x + row) * p.out.y + column);
        sums += bitcast<vec4f>(select(vec4u(), bits, inside));
    }
    y_store(i, sums, len - i);
}
