// Matmul for hardware GPUs. A workgroup takes a tile of ROWS by COLUMNS results, and each invocation
// ROW_BLOCKS × COLUMN_BLOCKS 4×4 blocks of it. They widen DEPTH steps into workgroup memory at a time, so a
// weight is read once for the whole tile of rows.

#import product
#import staging

const ROW_QUADS = ROWS / 4u;
const COLUMN_QUADS = COLUMNS / 4u;
const ACROSS = COLUMN_QUADS / COLUMN_BLOCKS;

// [DEPTH, quads]: at most 16 KiB together, WebGPU's default limit.
var<workgroup> a_tile: array<vec4f, DEPTH * ROW_QUADS>;
var<workgroup> b_tile: array<vec4f, DEPTH * COLUMN_QUADS>;

// Neighbours stage one quad at depths four apart. The XOR sends their stores to different memory banks.
fn slot(quads: u32, depth: u32, quad: u32) -> u32 {
    return depth * quads + (quad ^ (depth / 4u));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let tile = find_tile(group);
    let row_quad = local / ACROSS * ROW_BLOCKS;
    let column_quad = local % ACROSS;

    var sums: array<mat4x4f, ROW_BLOCKS * COLUMN_BLOCKS>;
    for (var k = 0u; k < p.k; k += DEPTH) {
        for (var i = local; i < A_BLOCKS; i += THREADS) {
            let part = a_part(i);
            let block = transpose(a_staged(tile, k, part));
#unroll j 4
            a_tile[slot(ROW_QUADS, part.y + j, part.x)] = block[j];
#end
        }
        for (var i = local; i < B_BLOCKS; i += THREADS) {
            let part = b_part(i);
            let block = transpose(b_staged(tile, k, part));
#unroll j 4
            b_tile[slot(COLUMN_QUADS, part.y + j, part.x)] = block[j];
#end
        }
        workgroupBarrier();

        for (var depth = 0u; depth < DEPTH; depth += 4u) {
#unroll j 4
#unroll c COLUMN_BLOCKS
            let columns = b_tile[slot(COLUMN_QUADS, depth + j, column_quad + c * ACROSS)];
#unroll r ROW_BLOCKS
            let rows = a_tile[slot(ROW_QUADS, depth + j, row_quad + r)];
            sums[r * COLUMN_BLOCKS + c] = add_outer(sums[r * COLUMN_BLOCKS + c], rows, columns);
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
