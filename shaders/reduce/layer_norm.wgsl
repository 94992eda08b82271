// y = (x − mean) / sqrt(variance + eps) · weight + bias, along each row, rounded once.
//
// The mean is taken of the distances from the row's first value, and the variance of those from the mean.
// A row far from zero thus loses no digits.

#import row

fn compute_row(thread: Thread, row: u32) {
    let first = first_value(thread);
    let start = row * p.len;
    let origin = x_quad(start).x;
    let mean = row_mean(thread, start, origin);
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
