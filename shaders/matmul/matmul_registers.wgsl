// Matmul for software adapters, where barriers and workgroup memory are slow: each invocation keeps a tile
// of ROW_BLOCKS × COLUMN_BLOCKS 4×4 blocks in registers. A workgroup shares its rows, so loads of `a` are
// uniform and become one broadcast, not a gather.

#import product

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let column_tiles = ceil_div(p.n, THREADS * COLUMN_BLOCKS * 4u);
    let row_tiles = ceil_div(p.m, ROW_BLOCKS * 4u);
    let tile = group_index(group);
    let row = tile % row_tiles * ROW_BLOCKS * 4u;
    let column = (tile / row_tiles % column_tiles * THREADS + local) * COLUMN_BLOCKS * 4u;
    let batch = tile / (row_tiles * column_tiles);
#if ROUTED
    if matrix_of(batch) >= p.matrices {
        return;
    }
#end

    var row_starts: array<vec4u, ROW_BLOCKS>;
    var column_starts: array<vec4u, COLUMN_BLOCKS>;
#unroll r ROW_BLOCKS
    row_starts[r] = a_starts(batch, row + r * 4u, p.m);
#end
#unroll c COLUMN_BLOCKS
    column_starts[c] = b_starts(matrix_of(batch), column + c * 4u, p.n);
#end

    var sums: array<mat4x4f, ROW_BLOCKS * COLUMN_BLOCKS>;
    for (var k = 0u; k < p.k; k += 4u) {
        var columns: array<mat4x4f, COLUMN_BLOCKS>;
#unroll c COLUMN_BLOCKS
        columns[c] = transpose(b_block(column_starts[c], k));
#end
#unroll r ROW_BLOCKS
        let rows = a_block(row_starts[r], k);
#unroll c COLUMN_BLOCKS
        sums[r * COLUMN_BLOCKS + c] += columns[c] * rows;
#end
#end
    }
    // A copy, so that only constants ever index `sums` and it can stay in registers.
    var results = sums;
    for (var i = 0u; i < ROW_BLOCKS * COLUMN_BLOCKS; i++) {
        finish_block(batch, row + i / COLUMN_BLOCKS * 4u, column + i % COLUMN_BLOCKS * 4u, results[i]);
    }
}
