// y = (x − mean) / sqrt(variance + eps) · weight + bias, along each row, rounded once.
//
// The mean is taken of the distances from the row's first value, and the variance of those from the mean.
// A row far from zero thus loses no digits.

#import row

// Four values of the row at `start`, less `origin` and then `mean`. Lanes past the row's end are zero.
fn centered(start: u32, i: u32, origin: f32, mean: f32) -> vec4f {
    return select(vec4f(), (x_quad(start + i) - origin) - mean, IOTA < vec4u(p.len - i));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let row = row_of(group, thread);
#if SHARED
    // Every workgroup has a row.
#else
    if row >= p.rows {
        return;
    }
#end
    let first = first_value(thread);
    let start = row * p.len;
    let origin = x_quad(start).x;
    var sums = vec4f();
    for (var i = first; i < p.len; i += STEP) {
        sums += centered(start, i, origin, 0.0);
    }
    let mean = row_sum(thread, sums) / f32(p.len);
    var squares = vec4f();
    for (var i = first; i < p.len; i += STEP) {
        let values = centered(start, i, origin, mean);
        squares += values * values;
    }
    let scale = rsqrt_of(row_sum(thread, squares) / f32(p.len) + p.eps);
#if stats
    if first == 0u {
        stats_store(row * 2u, vec4f(origin + mean, scale, 0.0, 0.0), 2u);
    }
#end
    for (var i = first; i < p.len; i += STEP) {
        var values = centered(start, i, origin, mean) * scale;
#if weight
        values *= weight_quad(i);
#end
#if bias
        values += bias_quad(i);
#end
        y_store(start + i, values, p.len - i);
    }
}
