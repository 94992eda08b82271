// Folds x[outer, j, inner] into y[outer, index[outer, j, inner], inner], for `p.rows` values of j from `p.first` on.
// The first j with an index does so for all that share it, so there is no atomic and the order is fixed.

#import combine

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let thread = thread_index(group, local);
    let inner = thread % p.inner;
    let mine = p.first + thread / p.inner % p.rows;
    let outer = thread / (p.inner * p.rows);
    if outer >= p.outer {
        return;
    }
    let start = outer * p.index_outer + inner * p.index_inner;
    let id = index_raw_at(start + mine * p.index_count);
    if id >= p.total {
        report(id, p.total);
        return;
    }
    let at = (outer * p.total + id) * p.inner + inner;
    var value = y_raw_at(at);
    for (var j = p.first; j < p.first + p.rows; j++) {
        if index_raw_at(start + j * p.index_count) == id {
            if j < mine {
                return;
            }
            value = combine(value, x_raw_at((outer * p.count + j) * p.inner + inner));
        }
    }
    y_put_one(at, value, p.half);
    report_faults(vec4(true));
}
