// Matmul for hardware GPUs. 8 × 16 invocations share a tile of 32 or 64 rows by 64 columns. They widen
// 32 steps of depth into workgroup memory at a time, so a weight is read once for the whole tile of rows.

#import product

const DEPTH = 32u;
const ROW_QUADS = 8u * ROW_BLOCKS;
const COLUMN_QUADS = 16u;

// [DEPTH, quads]: at most 16 KiB together, WebGPU's default limit.
var<workgroup> a_tile: array<vec4f, DEPTH * ROW_QUADS>;
var<workgroup> b_tile: array<vec4f, DEPTH * COLUMN_QUADS>;

// The (quad of rows, depth) of the block that an invocation stages. Neighbours follow the order of memory.
fn staged_block(local: u32, quads: u32, along_rows: u32) -> vec2u {
    return select(vec2u(local / 8u, local % 8u * 4u), vec2u(local % quads, local / quads * 4u), along_rows != 0u);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let row_tiles = ceil_div(p.m, ROW_QUADS * 4u);
    let column_tiles = ceil_div(p.n, COLUMN_QUADS * 4u);
    let tile = group_index(group);
    let row = tile % row_tiles * ROW_QUADS * 4u;
    let column = tile / row_tiles % column_tiles * COLUMN_QUADS * 4u;
    let batch = tile / (row_tiles * column_tiles);

    let a_part = staged_block(local, ROW_QUADS, a_ALONG_ROWS);
    let b_part = staged_block(local, COLUMN_QUADS, b_ALONG_ROWS);
    let row_quad = local / COLUMN_QUADS * ROW_BLOCKS;
    let column_quad = local % COLUMN_QUADS;

    var sums: array<mat4x4f, ROW_BLOCKS>;
    for (var k = 0u; k < p.k; k += DEPTH) {
        if local < ROW_QUADS * 8u {
            var block = mat4x4f();
            if k + a_part.y < p.k {
                block = transpose(a_block(batch, row + a_part.x * 4u, p.m, k + a_part.y));
            }
#unroll j 4
            a_tile[(a_part.y + j) * ROW_QUADS + a_part.x] = block[j];
#end
        }
        var block = mat4x4f();
        if k + b_part.y < p.k {
            block = transpose(b_block(batch, column + b_part.x * 4u, p.n, k + b_part.y));
        }
#unroll j 4
        b_tile[(b_part.y + j) * COLUMN_QUADS + b_part.x] = block[j];
#end
        workgroupBarrier();

        for (var depth = 0u; depth < DEPTH; depth += 4u) {
#unroll j 4
            let columns = b_tile[(depth + j) * COLUMN_QUADS + column_quad];
#unroll r ROW_BLOCKS
            sums[r] = add_outer(sums[r], a_tile[(depth + j) * ROW_QUADS + row_quad + r], columns);
#end
#end
        }
        workgroupBarrier();
    }
#unroll r ROW_BLOCKS
    finish_block(batch, row + (row_quad + r) * 4u, column + column_quad * 4u, sums[r]);
#end
}
