// Matmul on matrix units. Four subgroups each take a quarter of a square tile, as SPAN × SPAN matrices of
// SIDE × SIDE, and accumulate in f32. Metal multiplies f32, which holds every operand.
//
// Vulkan multiplies only f16 (HALF). Each staged tile is then scaled by the power of two that takes its largest
// value to the top of f16's range, and the products are scaled back. That is exact only while the values have
// at most 11 bits and lie within 2^29 of each other. If one does not, the workgroup starts again in plain f32.

#import product
#import staging

#if HALF
alias Operand = f16;
#else
alias Operand = f32;
#end
#if WIDE
alias Left = coop_mat16x16<Operand, A>;
alias Right = coop_mat16x16<Operand, B>;
alias Sums = coop_mat16x16<f32, C>;
#else
alias Left = coop_mat8x8<Operand, A>;
alias Right = coop_mat8x8<Operand, B>;
alias Sums = coop_mat8x8<f32, C>;
#end

const QUARTER = ROWS / 2u;
const SIDE = QUARTER / SPAN;
// Sixteen bytes of padding keep the rows of a tile on different memory banks.
const PITCH = DEPTH + 4u + 4u * HALF;
const B_START = ROWS * PITCH;

// [ROWS + COLUMNS, PITCH]: the rows of `a`, then those of `b`.
var<workgroup> operands: array<Operand, (ROWS + COLUMNS) * PITCH>;
// [4, SIDE, QUARTER]: one row of each subgroup's matrices, on its way out.
var<workgroup> results: array<f32, 4u * SIDE * QUARTER>;

#if HALF
// The largest magnitudes of `a` and `b` as bits, for even steps and for odd ones.
var<workgroup> peaks: array<atomic<u32>, 4>;
var<workgroup> inexact: atomic<u32>;

fn magnitudes(values: vec4f) -> vec4u {
    return bitcast<vec4u>(values) & vec4u(0x7fffffffu);
}

fn note_peak(at: u32, block: mat4x4f) {
    let m = max(max(magnitudes(block[0]), magnitudes(block[1])), max(magnitudes(block[2]), magnitudes(block[3])));
    atomicMax(&peaks[at], max(max(m.x, m.y), max(m.z, m.w)));
}

// The biased exponent that is scaled to 2^15. The bounds keep both scales' product in f32.
fn top_exponent(at: u32) -> u32 {
    return clamp(atomicLoad(&peaks[at]) >> 23u, 80u, 190u);
}

// Told on bits, as a compiler may drop a round trip through f16.
fn check_exact(values: vec4f, top: u32) {
    let m = magnitudes(values);
    let exponent = m >> vec4u(23u);
    let fits = (exponent <= vec4u(top)) & (exponent + 29u >= vec4u(top)) & ((m & vec4u(0x1fffu)) == vec4u());
    if !all(fits | (m == vec4u())) {
        atomicStore(&inexact, 1u);
    }
}

fn power_of_two(biased: u32) -> f32 {
    return bitcast<f32>(biased << 23u);
}

fn multiply_in_f32(tile: Tile, local: u32) {
    for (var i = local; i < ROWS * COLUMNS / 16u; i += THREADS) {
        let row = tile.row + i / (COLUMNS / 4u) * 4u;
        let column = tile.column + i % (COLUMNS / 4u) * 4u;
        var sums = mat4x4f();
        for (var k = 0u; k < p.k; k += 4u) {
            let columns = transpose(b_block(b_starts(matrix_of(tile.batch), column, p.n), k));
            sums += columns * a_block(a_starts(tile.batch, row, p.m), k);
        }
        finish_block(tile.batch, row, column, sums);
    }
}
#end

fn stage(start: u32, share: Share, block: mat4x4f, top: u32) {
    if !share.exists {
        return;
    }
#unroll j 4
    var values = block[j];
#if HALF
    check_exact(values, top);
    values *= power_of_two(269u - top);
#end
#unroll d 4
    operands[start + (share.quad * 4u + j) * PITCH + share.depth + d] = Operand(values[d]);
#end
#end
}

#if ROUTED
// Through this, naga sees that a whole workgroup leaves or stays.
var<workgroup> route: u32;
#end

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) local: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let tile = find_tile(group);
#if ROUTED
    if local == 0u {
        route = matrix_of(tile.batch);
    }
    if workgroupUniformLoad(&route) >= p.matrices {
        return;
    }
#end
    start_tile(tile, local);
    // Where subgroups are narrower than their widest, the spare ones repeat the work and store nothing.
    let first_row = subgroup / 2u % 2u * QUARTER;
    let first_column = subgroup % 2u * QUARTER;
#if HALF
    if local < 4u {
        atomicStore(&peaks[local], 0u);
        atomicStore(&inexact, 0u);
    }
    workgroupBarrier();
#end

    var sums: array<Sums, SPAN * SPAN>;
    for (var k = 0u; k < p.k; k += DEPTH) {
#if HALF
        let peak = k / DEPTH % 2u * 2u;
#unroll n TURNS
        note_peak(peak, a_unpack(a_fetched[n]));
        note_peak(peak + 1u, b_unpack(b_fetched[n]));
#end
#end
        workgroupBarrier();
        var tops = vec2u();
#if HALF
        tops = vec2u(top_exponent(peak), top_exponent(peak + 1u));
        if local < 2u {
            atomicStore(&peaks[2u - peak + local], 0u);
        }
#end
#unroll n TURNS
        stage(0u, a_shares[n], a_unpack(a_fetched[n]), tops.x);
        stage(B_START, b_shares[n], b_unpack(b_fetched[n]), tops.y);
#end
        workgroupBarrier();
        fetch_step(k + DEPTH);

        // Each matrix is loaded once, and meets SPAN others.
        var rights: array<Right, SPAN * STEPS>;
#unroll c SPAN
#unroll step STEPS
        let at = B_START + (first_column + c * SIDE) * PITCH + step * SIDE;
        rights[c * STEPS + step] = coopLoad<Right>(&operands[at], PITCH);
#end
#end
#unroll r SPAN
        var lefts: array<Left, STEPS>;
#unroll step STEPS
        lefts[step] = coopLoadT<Left>(&operands[(first_row + r * SIDE) * PITCH + step * SIDE], PITCH);
#end
#unroll c SPAN
        var matrix = sums[r * SPAN + c];
#if HALF
        matrix = Sums();
#end
#unroll step STEPS
        matrix = coopMultiplyAdd(lefts[step], rights[c * STEPS + step], matrix);
#end
#if HALF
        matrix = sums[r * SPAN + c] + matrix * power_of_two(tops.x + tops.y - 157u);
#end
        sums[r * SPAN + c] = matrix;
#end
#end
    }

    var exact = true;
#if HALF
    exact = atomicLoad(&inexact) == 0u;
#end
#unroll r SPAN
    workgroupBarrier();
    if subgroup < 4u {
#unroll c SPAN
        coopStoreT(sums[r * SPAN + c], &results[subgroup * SIDE * QUARTER + c * SIDE], QUARTER);
#end
    }
    workgroupBarrier();
    for (var i = local * 4u; exact && i < 4u * SIDE * QUARTER; i += THREADS * 4u) {
        let quarter = i / (SIDE * QUARTER);
        let row = tile.row + quarter / 2u * QUARTER + r * SIDE + i / QUARTER % SIDE;
        let column = tile.column + quarter % 2u * QUARTER + i % QUARTER;
        if column < p.n {
            let values = vec4f(results[i], results[i + 1u], results[i + 2u], results[i + 3u]);
            finish(tile.batch, row, column, with_bias(with_exceptions(values, tile.batch, row, column), column));
        }
    }
#end
#if HALF
    if !exact {
        multiply_in_f32(tile, local);
    }
#end
}
