// y = x / sqrt(mean(x²) + eps) · weight, along each row, rounded once.

#import row

fn compute_row(thread: Thread, row: u32) {
    let first = first_value(thread);
    let start = row * p.len;
    var squares = vec4f();
    for (var i = first; i < p.len; i += STEP) {
        let values = x_head(start + i, p.len - i);
        squares += values * values;
    }
    let scale = rsqrt_of(row_sum(thread, squares) / f32(p.len) + p.eps);
    for (var i = first; i < p.len; i += STEP) {
        y_store(start + i, x_quad(start + i) * scale * weight_quad(i), p.len - i);
    }
}
