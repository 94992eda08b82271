// y[row, start..start + len] = x[row], keeping every bit and the rest of y.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let thread = thread_index(group, local);
#if y_PACKED
    // An invocation owns a word of y. Two rows never share one, as a value of y lies between them.
    let words = p.len / 2u + 1u;
    let row = thread / words;
    let start = row * p.stride + p.start;
    let word = start / 2u + thread % words;
    let column = word * 2u + IOTA - start;
    if row < p.rows && word * 2u < start + p.len {
        let pasted = x_raw(row * p.len + min(column, vec4u(p.len - 1u)));
        y_put(word * 2u, select(y_raw(word * 2u + IOTA), pasted, column < vec4u(p.len)), 2u);
    }
#else
    if thread < p.rows * p.len {
        y_put(thread / p.len * p.stride + p.start + thread % p.len, vec4u(x_raw_at(thread)), 1u);
    }
#end
}
