// A matmul for few rows of `a`, as in decoding, where reading `b` is all the cost. A team of invocations
// owns four results and shares out the depth:
//   matvec_rows       a team of one: no barrier, for software adapters
//   matvec_workgroup  a team of LANES, summed through workgroup memory
//   matvec_subgroup   a subgroup, summed without a barrier
//
// With PAIRED, where `b` lies as [k, n], a team owns eight, so that it reads more of each cache line.
//
// Two fusions save dispatches. With `norm`, `a` is RMS-normalised first: the scale is one number, so it is
// applied to the sums. With GATED, `b` has 2n rows and the result is silu(first half) · second half.

#import product
#import activations

const OWNED = 4u << PAIRED;

struct Sums {
    values: vec4f,
    others: vec4f,   // with GATED or PAIRED
    squares: f32,
}

fn partial_sums(batch: u32, row: u32, column: u32, lane: u32, lanes: u32) -> Sums {
    var sums = Sums();
    let start = p.a.x + batch * p.a.y + row * p.a.z;
    let first = b_starts(batch, column, p.n);
#if GATED
    let second = b_starts(batch, p.n + column, 2u * p.n);
#end
#if PAIRED
    let second = b_starts(batch, column + 4u, p.n);
#end
    for (var k = lane * 4u; k < p.k; k += lanes * 4u) {
        var x = a_run(start, k);
#if norm
        sums.squares += dot(x, x);
        x *= norm_head(k, p.k - k);
#end
        sums.values += x * b_block(first, k);
#if GATED
        sums.others += x * b_block(second, k);
#end
#if PAIRED
        sums.others += x * b_block(second, k);
#end
    }
    return sums;
}

fn finish_sums(batch: u32, row: u32, column: u32, sums: Sums) {
    if column >= p.n {
        return;
    }
    var scale = 1.0;
#if norm
    scale = rsqrt_of(sums.squares / f32(p.k) + p.eps);
#end
    var values = with_bias(sums.values * scale, column);
#if GATED
    values = silu(values) * with_bias(sums.others * scale, p.n + column);
#end
    finish(batch, row, column, values);
#if PAIRED
    if column + 4u < p.n {
        finish(batch, row, column + 4u, with_bias(sums.others * scale, column + 4u));
    }
#end
}

#if SHARED
var<workgroup> partials: array<Sums, THREADS>;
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
    let tiles = ceil_div(p.n, TEAMS * OWNED);
    let tile = group_index(group);
    let first = tile % tiles * TEAMS * OWNED;
    let row = tile / tiles % p.m;
    let batch = tile / (tiles * p.m);

#if SUBGROUPS
    // Whatever their size, the subgroups share out the workgroup's teams. The self-test checks that they are
    // runs of neighbouring invocations.
    for (var team = local / lanes; team < TEAMS; team += THREADS / lanes) {
        let mine = partial_sums(batch, row, first + team * OWNED, lane, lanes);
        let sums = Sums(subgroupAdd(mine.values), subgroupAdd(mine.others), subgroupAdd(mine.squares));
        if lane == 0u {
            finish_sums(batch, row, first + team * OWNED, sums);
        }
    }
#else
    // Neighbouring invocations follow the order of `b` in memory.
    const LANES = THREADS / TEAMS;
    let team = select(local / LANES, local % TEAMS, b_ALONG_ROWS != 0u);
    let lane = select(local % LANES, local / TEAMS, b_ALONG_ROWS != 0u);
    var sums = partial_sums(batch, row, first + team * OWNED, lane, LANES);
#if SHARED
    let slot = team * LANES + lane;
    for (var reach = LANES / 2u; reach > 0u; reach /= 2u) {
        if lane >= reach && lane < 2u * reach {
            partials[slot] = sums;
        }
        workgroupBarrier();
        if lane < reach {
            let other = partials[slot + reach];
            sums = Sums(sums.values + other.values, sums.others + other.others, sums.squares + other.squares);
        }
    }
#end
    if lane == 0u {
        finish_sums(batch, row, first + team * OWNED, sums);
    }
#end
}
