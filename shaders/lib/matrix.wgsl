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

// Column `j` of the result holds row `j` from depth `k` on, and is zero past the depth's end. Needs `k < p.k`.
fn $_block(starts: vec4u, k: u32) -> mat4x4f {
    return $_unpack($_fetch(starts, k));
}

// `$_block` in two halves. Nothing waits for the loads until their words are unpacked.
#if $_ALIGNED
alias $_Fetched = array<$_Vector, 4>;

fn $_fetch(starts: vec4u, k: u32) -> $_Fetched {
#if $_ALONG_ROWS
    let at = starts + k * (p.$.w >> 2u);
#else
    let at = starts + (k >> 2u);
#end
#if RAGGED
    let inside = k + IOTA < vec4u(p.k);
    let safe = select(at.xxxx, at, inside);
    return $_Fetched(
        $_stored(safe.x),
        select($_Vector(), $_stored(safe.y), inside.y),
        select($_Vector(), $_stored(safe.z), inside.z),
        select($_Vector(), $_stored(safe.w), inside.w),
    );
#else
    return $_Fetched($_stored(at.x), $_stored(at.y), $_stored(at.z), $_stored(at.w));
#end
}

fn $_unpack(words: $_Fetched) -> mat4x4f {
    let block = mat4x4f($_widen(words[0]), $_widen(words[1]), $_widen(words[2]), $_widen(words[3]));
#if $_ALONG_ROWS
    return transpose(block);
#else
    return block;
#end
}
#else
alias $_Fetched = mat4x4f;

fn $_fetch(starts: vec4u, k: u32) -> mat4x4f {
    return mat4x4f($_run(starts.x, k), $_run(starts.y, k), $_run(starts.z, k), $_run(starts.w, k));
}

fn $_unpack(block: mat4x4f) -> mat4x4f {
    return block;
}
#end

// Four values from depth `k` on, of the row that starts at `start`.
fn $_run(start: u32, k: u32) -> vec4f {
#if $_ALIGNED
    return $_quad(start + k);
#else
    return bitcast<vec4f>(select(vec4u(), $_bits(start + (k + IOTA) * p.$.w), k + IOTA < vec4u(p.k)));
#end
}
