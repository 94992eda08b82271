// Loads 4×4 blocks of the matmul operand `$`, seen as [batch, rows, depth] whatever its order in memory.
// `p.$` holds its offset and its strides along those three axes.

// Column `j` of the result holds row `row + j` from depth `k` on, and is zero past the depth's end.
// Rows past `rows` repeat an earlier one; their results are never stored. Needs `k < p.k`.
fn $_block(batch: u32, row: u32, rows: u32, k: u32) -> mat4x4f {
    let start = p.$.x + batch * p.$.y;
#if $_ALONG_ROWS
    let at = start + min(row, rows - 4u) + min(k + IOTA, vec4u(p.k - 1u)) * p.$.w;
    let inside = k + IOTA < vec4u(p.k);
    return transpose(mat4x4f(
        $_quad(at.x),
        select(vec4f(), $_quad(at.y), inside.y),
        select(vec4f(), $_quad(at.z), inside.z),
        select(vec4f(), $_quad(at.w), inside.w),
    ));
#else
    let at = start + min(row + IOTA, vec4u(rows - 1u)) * p.$.z;
    return mat4x4f($_run(at.x, k), $_run(at.y, k), $_run(at.z, k), $_run(at.w, k));
#end
}

// Four values from depth `k` on, of the row that starts at `start`.
fn $_run(start: u32, k: u32) -> vec4f {
#if $_ALIGNED
    return $_quad(start + k);
#else
    return bitcast<vec4f>(select(vec4u(), $_bits(start + (k + IOTA) * p.$.w), k + IOTA < vec4u(p.k)));
#end
}
