// Loads 4×4 blocks of the matmul operand `$`, seen as [batch, rows, depth] whatever its order in memory.
// `p.$` holds its offset and its strides along those three axes.

// Where the four loads of the block at depth zero start, in vectors if `$` is aligned. Rows past `rows` repeat an
// earlier one; their results are never stored. Call this outside the loop over depth, as SwiftShader hoists nothing.
fn $_starts(batch: u32, row: u32, rows: u32) -> vec4u {
    let start = p.$.x + batch * p.$.y;
#if $_ALONG_ROWS
    return (start + min(row, rows - 4u) + IOTA * p.$.w) >> vec4u(2u);
#else
    let starts = start + min(row + IOTA, vec4u(rows - 1u)) * p.$.z;
#if $_ALIGNED
    return starts >> vec4u(2u);
#else
    return starts;
#end
#end
}

#if $_ALIGNED
fn $_vectors(at: vec4u) -> mat4x4f {
    return mat4x4f($_vector(at.x), $_vector(at.y), $_vector(at.z), $_vector(at.w));
}
#end

// Column `j` of the result holds row `j` from depth `k` on, and is zero past the depth's end. Needs `k < p.k`.
fn $_block(starts: vec4u, k: u32) -> mat4x4f {
#if $_ALONG_ROWS
#if RAGGED
    let inside = k + IOTA < vec4u(p.k);
    let depths = $_vectors(select(starts.xxxx, starts, inside) + k * (p.$.w >> 2u));
    return transpose(mat4x4f(
        depths[0],
        select(vec4f(), depths[1], inside.y),
        select(vec4f(), depths[2], inside.z),
        select(vec4f(), depths[3], inside.w),
    ));
#else
    return transpose($_vectors(starts + k * (p.$.w >> 2u)));
#end
#else
#if $_ALIGNED
    return $_vectors(starts + (k >> 2u));
#else
    return mat4x4f($_run(starts.x, k), $_run(starts.y, k), $_run(starts.z, k), $_run(starts.w, k));
#end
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
