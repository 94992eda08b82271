// y[outer, j, inner] = x[outer, index[outer, j, inner], inner], cast to y's type. Embeddings are looked up
// with this. A table in several blocks takes one pass a block, each keeping what the earlier ones found.

#import lookup

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let len = p.outer * p.count * p.inner;
    let i = thread_index(group, local) * 4u;
    if i >= len {
        return;
    }
    let at = min(i + IOTA, vec4u(len - 1u));
    let inner = at % p.inner;
    let j = at / p.inner % p.count;
    let outer = at / (p.inner * p.count);
    let id = index_raw(outer * p.index_outer + j * p.index_count + inner * p.index_inner);
    let largest = max(max(id.x, id.y), max(id.z, id.w));
    if largest >= p.total {
        report(largest, p.total);
    }
    let row = id - p.first;
    let here = row < vec4u(p.rows);
    let found = select(vec4u(), x_raw((outer * p.rows + select(vec4u(), row, here)) * p.inner + inner), here);
    var raw = convert(x_TYPE, y_TYPE, found, len - i);
#if earlier
    raw = select(earlier_raw(at), raw, here);
#end
    y_put(i, raw, len - i);
}
