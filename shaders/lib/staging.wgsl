// How a workgroup finds its tile of ROWS by COLUMNS results, and loads DEPTH steps of its operands in 4×4 blocks.

const A_BLOCKS = ROWS * DEPTH / 16u;
const B_BLOCKS = COLUMNS * DEPTH / 16u;

struct Tile {
    batch: u32,
    row: u32,
    column: u32,
}

fn find_tile(group: vec3u) -> Tile {
    let row_tiles = ceil_div(p.m, ROWS);
    let column_tiles = ceil_div(p.n, COLUMNS);
    let i = group_index(group);
    return Tile(i / (row_tiles * column_tiles), i % row_tiles * ROWS, i / row_tiles % column_tiles * COLUMNS);
}

// The (quad of rows, depth) of block `i`. Neighbours follow the order of memory.
fn find_part(i: u32, quads: u32, along_rows: u32) -> vec2u {
    const DEEP = DEPTH / 4u;
    return select(vec2u(i / DEEP, i % DEEP * 4u), vec2u(i % quads, i / quads * 4u), along_rows != 0u);
}

fn a_part(i: u32) -> vec2u {
    return find_part(i, ROWS / 4u, a_ALONG_ROWS);
}

fn b_part(i: u32) -> vec2u {
    return find_part(i, COLUMNS / 4u, b_ALONG_ROWS);
}

// As `a_block`, and zero past the depth's end.
fn a_staged(tile: Tile, k: u32, part: vec2u) -> mat4x4f {
    if k + part.y >= p.k {
        return mat4x4f();
    }
    return a_block(a_starts(tile.batch, tile.row + part.x * 4u, p.m), k + part.y);
}

fn b_staged(tile: Tile, k: u32, part: vec2u) -> mat4x4f {
    if k + part.y >= p.k {
        return mat4x4f();
    }
    return b_block(b_starts(tile.batch, tile.column + part.x * 4u, p.n), k + part.y);
}
