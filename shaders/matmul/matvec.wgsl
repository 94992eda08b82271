// A matmul for up to ROWS rows of `a`, as in decoding, where reading `b` is all the cost. A team of invocations
// owns four results of every row, so each weight is read once, and shares out the depth:
//   matvec_rows       a team of one: no barrier, for software adapters
//   matvec_workgroup  a team of LANES, summed through workgroup memory
//   matvec_subgroup   a subgroup, summed without a barrier
//
// With OCTETS an invocation takes eight depths at a time, so that every load has 16 bytes.
// With PAIRED, where `b` lies as [k, n], a team owns eight, so that it reads more of each cache line.
//
// Three fusions save dispatches. With `norm`, `a` is RMS-normalised first: the scale is one number, so it is
// applied to the sums. With `up`, an adapter's second product is added. With GATED, `b` has 2n rows and the result
// is silu(first half) · second half.

#import product
#import activations

#if OCTETS
#import octet a
#if CODED
#else
#import octet b
#end
#if norm
#import octet norm
#end
#end

const OWNED = 4u << PAIRED;

struct Sums {
    values: vec4f,
    others: vec4f,   // with GATED or PAIRED
    squares: f32,
}

// These three give what an invocation takes in one turn, as QUADS quads of depth from `k` on.

fn weights_at(starts: vec4u, k: u32) -> array<mat4x4f, QUADS> {
#if CODED
    let fetched = b_fetch(starts, k);
    return array(b_half(fetched, false), b_half(fetched, true));
#else
#if OCTETS
    let at = starts * 4u + k;
    let rows = array(b_octet(at.x, 8u), b_octet(at.y, 8u), b_octet(at.z, 8u), b_octet(at.w, 8u));
    return array(
        mat4x4f(rows[0][0], rows[1][0], rows[2][0], rows[3][0]),
        mat4x4f(rows[0][1], rows[1][1], rows[2][1], rows[3][1]),
    );
#else
    return array(b_block(starts, k));
#end
#end
}

fn values_at(start: u32, k: u32) -> array<vec4f, QUADS> {
#if OCTETS
    let octet = a_octet(start + k, 8u);
    return array(octet[0], octet[1]);
#else
    return array(a_run(start, k));
#end
}

#if norm
fn factors_at(k: u32) -> array<vec4f, QUADS> {
#if OCTETS
    let octet = norm_octet(k, 8u);
    return array(octet[0], octet[1]);
#else
    return array(norm_head(k, p.k - k));
#end
}
#end

fn partial_sums(batch: u32, row: u32, column: u32, lane: u32, lanes: u32) -> array<Sums, ROWS> {
    var sums: array<Sums, ROWS>;
    var starts: array<u32, ROWS>;
#unroll r ROWS
    // Rows past the last repeat it, and are never stored.
    starts[r] = p.a.x + batch * p.a.y + min(row + r, p.m - 1u) * p.a.z;
#end
    let first = b_starts(matrix_of(batch), column, p.n);
#if GATED
    let second = b_starts(matrix_of(batch), p.n + column, 2u * p.n);
#end
#if PAIRED
    let second = b_starts(matrix_of(batch), column + 4u, p.n);
#end
    for (var k = lane * QUADS * 4u; k < p.k; k += lanes * QUADS * 4u) {
        let weights = weights_at(first, k);
#if TWO_BLOCKS
        let other_weights = weights_at(second, k);
#end
#if norm
        let factors = factors_at(k);
#end
#unroll r ROWS
        let values = values_at(starts[r], k);
#unroll quad QUADS
        var x = values[quad];
#if norm
        sums[r].squares += dot(x, x);
        x *= factors[quad];
#end
        sums[r].values += x * weights[quad];
#if TWO_BLOCKS
        sums[r].others += x * other_weights[quad];
#end
#end
#end
    }
    return sums;
}

// Four neighbouring results before the gate, from their sums. `b` has `limit` rows.
fn completed(row: u32, column: u32, limit: u32, sums: vec4f) -> vec4f {
#if up
    var update = vec4f();
    let starts = (p.y_offset + min(column + IOTA, vec4u(limit - 1u))) * p.rank;
    for (var i = 0u; i < p.rank; i += 4u) {
        let left = p.rank - i;
        let at = starts + i;
        let block = mat4x4f(up_head(at.x, left), up_head(at.y, left), up_head(at.z, left), up_head(at.w, left));
        update += low_head(row * p.rank + i, left) * block;
    }
    return with_bias(sums + update, column);
#else
    return with_bias(sums, column);
#end
}

fn finish_sums(batch: u32, row: u32, column: u32, sums: Sums) {
    if column >= p.n || row >= p.m {
        return;
    }
    var scale = 1.0;
#if norm
    scale = rsqrt_of(sums.squares / f32(p.k) + p.eps);
#end
    var values = completed(row, column, p.n, with_exceptions(sums.values, batch, row, column) * scale);
#if GATED
    let others = with_exceptions(sums.others, batch, row, p.n + column);
    values = silu(values) * completed(row, p.n + column, 2u * p.n, others * scale);
#end
    finish(batch, row, column, values);
#if PAIRED
    if column + 4u < p.n {
        finish(batch, row, column + 4u, completed(row, column + 4u, p.n, sums.others * scale));
    }
#end
}

// Takes the first row's sums and moves the others up. Only constants then index them, and they stay in registers.
fn next_row(rows: ptr<function, array<Sums, ROWS>>) -> Sums {
    let first = (*rows)[0];
#unroll r ROWS
    (*rows)[r] = (*rows)[min(r + 1u, ROWS - 1u)];
#end
    return first;
}

const LANES = THREADS / TEAMS;

#if SHARED
// As little as will do, since Safari and Firefox clear it on one invocation: a slot for every second lane, and
// only the sums that are in use. Every team has the same squares, so the first team's serve all.
const SLOTS = LANES / 2u;
var<workgroup> shared_values: array<vec4f, TEAMS * SLOTS>;
#if TWO_BLOCKS
var<workgroup> shared_others: array<vec4f, TEAMS * SLOTS>;
#end
#if norm
var<workgroup> shared_squares: array<f32, LANES>;
#end

fn share(slot: u32, sums: Sums) {
    shared_values[slot] = sums.values;
#if TWO_BLOCKS
    shared_others[slot] = sums.others;
#end
}

fn with_shared(sums: Sums, slot: u32) -> Sums {
    var all = sums;
    all.values += shared_values[slot];
#if TWO_BLOCKS
    all.others += shared_others[slot];
#end
    return all;
}

// The team's sums, in its first lane.
fn team_sums(own: Sums, team: u32, lane: u32) -> Sums {
    let slot = team * SLOTS + lane % SLOTS;
    var sums = own;
    if lane >= SLOTS {
        share(slot, sums);
    }
#if norm
    if team == 0u {
        shared_squares[lane] = sums.squares;
    }
#end
    workgroupBarrier();
    if lane < SLOTS {
        sums = with_shared(sums, slot);
        share(slot, sums);
    }
    workgroupBarrier();
    if lane == 0u {
        for (var i = 1u; i < SLOTS; i++) {
            sums = with_shared(sums, slot + i);
        }
#if norm
        for (var i = 1u; i < LANES; i++) {
            sums.squares += shared_squares[i];
        }
#end
    }
    if ROWS > 1u {
        workgroupBarrier();
    }
    return sums;
}
#end

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) local: u32,
#if SUBGROUPS
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_size) lanes: u32,
#end
) {
    let column_tiles = ceil_div(p.n, TEAMS * OWNED);
    let row_tiles = ceil_div(p.m, ROWS);
    let tile = group_index(group);
    let first = tile % column_tiles * TEAMS * OWNED;
    let row = tile / column_tiles % row_tiles * ROWS;
    let batch = tile / (column_tiles * row_tiles);
#if ROUTED
    if matrix_of(batch) >= p.matrices {
        return;
    }
#end

#if SUBGROUPS
    // Whatever their size, the subgroups share out the workgroup's teams. The self-test checks that they are
    // runs of neighbouring invocations.
    for (var team = local / lanes; team < TEAMS; team += THREADS / lanes) {
        var rows = partial_sums(batch, row, first + team * OWNED, lane, lanes);
        for (var r = 0u; r < ROWS; r++) {
            let own = next_row(&rows);
            let sums = Sums(subgroupAdd(own.values), subgroupAdd(own.others), subgroupAdd(own.squares));
            if lane == 0u {
                finish_sums(batch, row + r, first + team * OWNED, sums);
            }
        }
    }
#else
    // Neighbouring invocations follow the order of `b` in memory.
    let team = select(local / LANES, local % TEAMS, b_ALONG_ROWS != 0u);
    let lane = select(local % LANES, local / TEAMS, b_ALONG_ROWS != 0u);
    var rows = partial_sums(batch, row, first + team * OWNED, lane, LANES);
    for (var r = 0u; r < ROWS; r++) {
        var sums = next_row(&rows);
#if SHARED
        sums = team_sums(sums, team, lane);
#end
        if lane == 0u {
            finish_sums(batch, row + r, first + team * OWNED, sums);
        }
    }
#end
}
