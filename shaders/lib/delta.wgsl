// What the two kernels of the delta rule share. A vector runs over the four tokens of a chunk.

#import stretches

const TERMS = 48u;

// Where the rows of the chunk that starts at `row` lie in `qkv`. Past the stretch's end they repeat its last.
fn chunk_starts(stretch: Stretch, row: u32) -> vec4u {
    let pitch = 2u * p.key_heads * KEY_DIM + p.heads * p.value_dim;
    return min(row + IOTA, vec4u(stretch.first_row + stretch.rows - 1u)) * pitch;
}

// Where a head's query starts in a row, and where its key does.
fn query_and_key_at(head: u32) -> vec2u {
    return (head / (p.heads / p.key_heads) + vec2u(0u, p.key_heads)) * KEY_DIM;
}

// Column `t` holds token `t`'s four values from `depth` on, of the query or the key at `starts`.
fn block_at(starts: vec4u, depth: u32) -> mat4x4f {
    let at = starts + depth;
    let left = KEY_DIM - depth;
    return mat4x4f(qkv_head(at.x, left), qkv_head(at.y, left), qkv_head(at.z, left), qkv_head(at.w, left));
}
