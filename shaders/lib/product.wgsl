// The operands and the last step that every matmul variant shares:
// y[batch, m, n] = Σ a[batch, m, k] · b[batch, n, k] + bias[n] + residual[batch, m, n], rounded once.

#import matrix a
#if CODED
#import coded b
#else
#import matrix b
#end

// The matrix of `b` that a matrix of `a` meets. With ROUTED, `b` may lack it, and the workgroup has nothing to do.
fn matrix_of(batch: u32) -> u32 {
#if ROUTED
    return routes_raw_at(batch) - p.first_matrix;
#else
    return batch;
#end
}

// For a compressed `b`, whose batch stride counts rows.
fn rows_of_a_matrix() -> u32 {
    return p.b.y;
}

// Adds to a row's four sums from `column` on the terms of the weights that have no code.
fn with_exceptions(sums: vec4f, batch: u32, row: u32, column: u32) -> vec4f {
    var all = sums;
#if exceptions
    let start = p.a.x + batch * p.a.y + min(row, p.m - 1u) * p.a.z;
    let quad = (matrix_of(batch) * p.b.y + column) / 4u;
    let end = exceptions_raw_at(quad + 1u);
    for (var entry = exceptions_raw_at(quad); entry < end; entry += 2u) {
        let place = exceptions_raw_at(entry);
        let k = place / 4u;
        var x = a_quad(start + k / 4u * 4u)[k % 4u];
#if NORMED
        x *= norm_quad(k / 4u * 4u)[k % 4u];
#end
        all = select(all, all + x * bitcast<f32>(exceptions_raw_at(entry + 1u)), IOTA == vec4u(place % 4u));
    }
#end
    return all;
}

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
            finish(batch, row + j, column, with_bias(with_exceptions(sums[j], batch, row + j, column), column));
        }
    }
}
