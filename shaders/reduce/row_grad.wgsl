// The gradient of a norm or a softmax of each row, from its result's gradient `g`. `RowOp` says what `x` is.

#import row

fn upstream(start: u32, i: u32) -> vec4f {
#if weight
    return g_head(start + i, p.len - i) * weight_head(i, p.len - i);
#else
    return g_head(start + i, p.len - i);
#end
}

fn compute_row(thread: Thread, row: u32) {
    let first = first_value(thread);
    let start = row * p.len;
    let len = f32(p.len);
    var origin = 0.0;
    var mean = 0.0;
    if OP == LayerNorm {
        origin = x_quad(start).x;
        mean = row_mean(thread, start, origin);
    }
    var sums = array<vec4f, 3>();
    for (var i = first; i < p.len; i += STEP) {
        let values = centered(start, i, origin, mean);
        let gradients = upstream(start, i);
        sums[0] += gradients;
        sums[1] += gradients * values;
        sums[2] += values * values;
    }
    let total = row_sum(thread, sums[0]);
    let along = row_sum(thread, sums[1]);
#if factors
    let scale = factors_at(row);
#else
    let scale = rsqrt_of(row_sum(thread, sums[2]) / len + p.eps);
#end
    for (var i = first; i < p.len; i += STEP) {
        let values = centered(start, i, origin, mean);
        var result = upstream(start, i);
        switch OP {
            case Softmax: { result = (result - along) * values; }
            case LogSoftmax: { result -= floats(ieee_exp(x_bits(start + i + IOTA))) * total; }
            case LayerNorm, RmsNorm, default: {
                result -= select(0.0, total / len, OP == LayerNorm);
                // The cube of the scale need not fit in an f32.
                result = (result - opaque_floats(values * scale) * (along * scale / len)) * scale;
            }
        }
        y_store(start + i, result, p.len - i);
    }
}
