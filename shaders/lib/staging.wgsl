// How a workgroup finds its tile of ROWS by COLUMNS results, and loads its operands in steps of DEPTH. Each step is
// fetched into registers while the one before it is multiplied.

#import share a ROWS
#import share b COLUMNS

struct Tile {
    batch: u32,
    row: u32,
    column: u32,
}

// One block of an operand, at a quad of the tile's rows and a depth within the step.
struct Share {
    exists: bool,
    quad: u32,
    depth: u32,
    starts: vec4u,
}

fn find_tile(group: vec3u) -> Tile {
    let row_tiles = ceil_div(p.m, ROWS);
    let column_tiles = ceil_div(p.n, COLUMNS);
    let i = group_index(group);
    return Tile(i / (row_tiles * column_tiles), i % row_tiles * ROWS, i / row_tiles % column_tiles * COLUMNS);
}

// Deals out the tile's blocks, and fetches the first step.
fn start_tile(tile: Tile, local: u32) {
    a_deal(tile.batch, tile.row, p.m, local);
    // The invocations that got no block of `a` are the first to get one of `b`.
    b_deal(matrix_of(tile.batch), tile.column, p.n, (local + THREADS - a_BLOCKS % THREADS) % THREADS);
    fetch_step(0u);
}

fn fetch_step(k: u32) {
    a_fetch_step(k);
    b_fetch_step(k);
}
