// A matmul for few rows of `a`, as in decoding, where reading `b` is all the cost. A team of invocations
// owns four results and shares out the depth:
//   matvec_rows       a team of one: no barrier, for software adapters
//   matvec_workgroup  a team of LANES, summed through workgroup memory
//   matvec_subgroup   a subgroup, summed without a barrier
//
// Two fusions save dispatches. With `norm`, `a` is RMS-normalised first: the scale is one number, so it is
// applied to the sums. With GATED, `b` has 2n rows and the result is silu(first half) · second half.

#import product
#import activations
#input norm   // [k]

struct Sums {
    values: vec4f,
    ups: vec4f,
    squares: f32,
}

fn partial_sums(batch: u32, row: u32, column: u32, lane: u32, lanes: u32) -> Sums {
    var sums = Sums();
    let start = p.a.x + batch * p.a.y + row * p.a.z;
    var k = lane * 4u;
#if b_ALONG_ROWS
#if norm
#else
    // Whole blocks need neither the clamps nor the transpose of `b_block`. SwiftShader would also load `p`
    // again in every turn.
    let whole = p.k & ~3u;
    let stride = p.b.w / 4u;
    var at = (p.b.x + batch * p.b.y + min(column, p.n - 4u)) / 4u + k * stride;
    var values = vec4f();
    for (; k < whole; k += lanes * 4u) {
        let x = a_run(start, k);
        values += x.x * b_vector(at) + x.y * b_vector(at + stride) + x.z * b_vector(at + 2u * stride)
            + x.w * b_vector(at + 3u * stride);
        at += lanes * 4u * stride;
    }
    sums.values = values;
#end
#end
    for (; k < p.k; k += lanes * 4u) {
        var x = a_run(start, k);
#if norm
        sums.squares += dot(x, x);
        x *= norm_head(k, p.k - k);
#end
        sums.values += x * b_block(batch, column, p.n, k);
#if GATED
        sums.ups += x * b_block(batch, p.n + column, 2u * p.n, k);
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
    scale = inverseSqrt(sums.squares / f32(p.k) + p.eps);
#end
    var values = with_bias(sums.values * scale, column);
#if GATED
    values = silu(values) * with_bias(sums.ups * scale, p.n + column);
#end
    finish(batch, row, column, values);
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
    let tiles = ceil_div(p.n, TEAMS * 4u);
    let tile = group_index(group);
    let first = tile % tiles * TEAMS * 4u;
    let row = tile / tiles % p.m;
    let batch = tile / (tiles * p.m);

#if SUBGROUPS
    // Whatever their size, the subgroups share out the workgroup's teams. The self-test checks that they are
    // runs of neighbouring invocations.
    for (var team = local / lanes; team < TEAMS; team += THREADS / lanes) {
        let mine = partial_sums(batch, row, first + team * 4u, lane, lanes);
        let sums = Sums(subgroupAdd(mine.values), subgroupAdd(mine.ups), subgroupAdd(mine.squares));
        if lane == 0u {
            finish_sums(batch, row, first + team * 4u, sums);
        }
    }
#else
    // Neighbouring invocations follow the order of `b` in memory.
    const LANES = THREADS / TEAMS;
    let team = select(local / LANES, local % TEAMS, b_ALONG_ROWS != 0u);
    let lane = select(local % LANES, local / TEAMS, b_ALONG_ROWS != 0u);
    var sums = partial_sums(batch, row, first + team * 4u, lane, LANES);
#if SHARED
    let slot = team * LANES + lane;
    for (var reach = LANES / 2u; reach > 0u; reach /= 2u) {
        if lane >= reach && lane < 2u * reach {
            partials[slot] = sums;
        }
        workgroupBarrier();
        if lane < reach {
            let other = partials[slot + reach];
            sums = Sums(sums.values + other.values, sums.ups + other.ups, sums.squares + other.squares);
        }
    }
#end
    if lane == 0u {
        finish_sums(batch, row, first + team * 4u, sums);
    }
#end
}
