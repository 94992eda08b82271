// The gradient of `gather`: y[outer, index[outer, j, inner], inner] += x[outer, j, inner], for `p.rows`
// values of j from `p.first` on. The first j with an index sums for all that share it, so there is no
// atomic and the order of the sum is fixed.

#import lookup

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
        report_bad_index(id);
        return;
    }
    var sum = 0.0;
    for (var j = p.first; j < p.first + p.rows; j++) {
        if index_raw_at(start + j * p.index_count) == id {
            if j < mine {
                return;
            }
            sum += x_at((outer * p.count + j) * p.inner + inner);
        }
    }
    let at = (outer * p.total + id) * p.inner + inner;
    y_store(at, vec4f(y_at(at) + sum), 1u);
}
