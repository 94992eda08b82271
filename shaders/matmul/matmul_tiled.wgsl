// Matmul for hardware GPUs. A workgroup takes a tile of ROWS by COLUMNS results, and each invocation
// ROW_BLOCKS × COLUMN_BLOCKS 4×4 blocks of it. They widen DEPTH steps into workgroup memory at a time, so a
// weight is read once for the whole tile of rows.

#import product
#import staging
#import outer

const ROW_QUADS = ROWS / 4u;
const COLUMN_QUADS = COLUMNS / 4u;
const ACROSS = COLUMN_QUADS / COLUMN_BLOCKS;
// Neighbours stage one quad at depths four apart. A gap after every four depths sends their stores to different
// memory banks, and leaves every load at a constant distance from the last.
const GAP = 32u / DEPTH;

// [DEPTH, quads]
var<workgroup> a_tile: array<vec4f, DEPTH * ROW_QUADS + 8u>;
var<workgroup> b_tile: array<vec4f, DEPTH * COLUMN_QUADS + 8u>;

// `depth` is a multiple of four.
fn slot(quads: u32, depth: u32, quad: u32) -> u32 {
    return depth / 4u * (4u * quads + GAP) + quad;
}

fn stage() {
#unroll n TURNS
    if a_shares[n].exists {
        let block = transpose(a_unpack(a_fetched[n]));
#unroll j 4
        a_tile[slot(ROW_QUADS, a_shares[n].depth, a_shares[n].quad) + j * ROW_QUADS] = block[j];
#end
    }
    if b_shares[n].exists {
        let block = transpose(b_unpack(b_fetched[n]));
#unroll j 4
        b_tile[slot(COLUMN_QUADS, b_shares[n].depth, b_shares[n].quad) + j * COLUMN_QUADS] = block[j];
#end
    }
#end
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let tile = find_tile(group);
#if ROUTED
    if matrix_of(tile.batch) >= p.matrices {
        return;
    }
#end
    start_tile(tile, local);
    let row_quad = local / ACROSS * ROW_BLOCKS;
    let column_quad = local % ACROSS;

    var sums: array<mat4x4f, ROW_BLOCKS * COLUMN_BLOCKS>;
    for (var k = 0u; k < p.k; k += DEPTH) {
        stage();
        workgroupBarrier();
        fetch_step(k + DEPTH);
        for (var depth = 0u; depth < DEPTH; depth += 4u) {
            let a_at = slot(ROW_QUADS, depth, row_quad);
            let b_at = slot(COLUMN_QUADS, depth, column_quad);
#unroll j 4
            var rows: array<vec4f, ROW_BLOCKS>;
#unroll r ROW_BLOCKS
            rows[r] = a_tile[a_at + j * ROW_QUADS + r];
#end
#unroll c COLUMN_BLOCKS
            let columns = b_tile[b_at + j * COLUMN_QUADS + c * ACROSS];
#unroll r ROW_BLOCKS
            sums[r * COLUMN_BLOCKS + c] = add_outer(sums[r * COLUMN_BLOCKS + c], rows[r], columns);
#end
#end
#end
        }
        workgroupBarrier();
    }
#unroll r ROW_BLOCKS
#unroll c COLUMN_BLOCKS
    let column = tile.column + (column_quad + c * ACROSS) * 4u;
    finish_block(tile.batch, tile.row + (row_quad + r) * 4u, column, sums[r * COLUMN_BLOCKS + c]);
#end
#end
}
