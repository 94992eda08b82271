// The operands and the last step that every matmul variant shares:
// y[batch, m, n] = Σ a[batch, m, k] · b[batch, n, k] + bias[n] + residual[batch, m, n], rounded once.

#import matrix a
#import matrix b

fn with_bias(sums: vec4f, column: u32) -> vec4f {
#if bias
    return sums + bias_quad(p.y_offset + column);
#else
    return sums;
#end
}

// Stores four neighbouring results, if they lie inside y.
fn finish(batch: u32, row: u32, column: u32, values: vec4f) {
    if row < p.m && column < p.n {
        let at = (batch * p.m + row) * p.y_stride + p.y_offset + column;
#if residual
        y_store(at, values + residual_quad(at), p.n - column);
#else
        y_store(at, values, p.n - column);
#end
    }
}

// Column `j` of `sums` holds row `row + j` of y from `column` on.
fn finish_block(batch: u32, row: u32, column: u32, sums: mat4x4f) {
    if column < p.n {
        for (var j = 0u; j < 4u; j++) {
            finish(batch, row + j, column, with_bias(sums[j], column));
        }
    }
}
