// Attention for decoding on hardware GPUs. A workgroup takes one head of one query. A team of LANES invocations
// lies along the head, eight values to each, so that neighbours load neighbouring bytes. Each team takes four keys
// a turn and keeps a softmax of its own, and the teams are joined at the end.
//
// With SUBGROUPS this is `attention_subgroup`, whose turns need no barrier if a subgroup holds a team.

#import attention

const TEAMS = THREADS / LANES;

// One quad for each invocation, and one for every eight.
var<workgroup> exchange: array<vec4f, THREADS>;
var<workgroup> eighths: array<vec4f, THREADS / 8u>;

// Every invocation must call this, and each gets its team's sum. `width` is the size of a subgroup.
fn team_sum(local: u32, width: u32, own: vec4f) -> vec4f {
    var sum = own;
#if SUBGROUPS
    if width >= LANES {
#unroll step LANE_BITS
        sum += subgroupShuffleXor(sum, 1u << step);
#end
        return sum;
    }
#end
    exchange[local] = own;
    workgroupBarrier();
    if local % 8u == 0u {
        for (var i = 1u; i < 8u; i++) {
            sum += exchange[local + i];
        }
        eighths[local / 8u] = sum;
    }
    workgroupBarrier();
    sum = vec4f();
    for (var i = 0u; i < LANES / 8u; i++) {
        sum += eighths[local / LANES * (LANES / 8u) + i];
    }
    return sum;
}

fn dot8(a: mat2x4f, b: mat2x4f) -> f32 {
    return sum4(fma(a[0], b[0], a[1] * b[1]));
}

#if ROTATES
// What normalises the query and the new key.
fn head_scales(job: Job, row: Row, local: u32, width: u32) -> vec2f {
#if norms
    var squares = vec4f();
    for (var d = local % LANES * 4u; d < HEAD_DIM; d += LANES * 4u) {
        let query = qkv_head(head_start(job.span, row.head) + d, HEAD_DIM - d);
        let key = qkv_head(head_start(job.span, p.heads + job.kv_head) + d, HEAD_DIM - d);
        squares += vec4f(dot(query, query), dot(key, key), 0.0, 0.0);
    }
    let means = team_sum(local, width, squares) / f32(HEAD_DIM) + p.eps;
    return vec2f(rsqrt_of(means.x), rsqrt_of(means.y));
#else
    return vec2f(1.0);
#end
}
#end

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) local: u32,
#if SUBGROUPS
    @builtin(subgroup_size) width: u32,
#end
) {
#if SUBGROUPS
#else
    const width = 1u;
#end
    let job = find_job(group, 1u);
    let span = job.span;
    if job.first_row >= row_count(span) {
        return;
    }
    let row = find_row(span, job.kv_head, job.first_row);
    let range = key_range(job, 1u);
    let team = local / LANES;
    let lane = local % LANES;

    var scales = vec2f(1.0);
#if ROTATES
    scales = head_scales(job, row, local, width);
#end
    exchange[local] = vec4f();
    if local < QUADS {
        exchange[local] = scaled_query(span, row, local, scales.x);
    }
    workgroupBarrier();
    let query = mat2x4f(exchange[2u * lane], exchange[2u * lane + 1u]);
    workgroupBarrier();

    var weighted = mat2x4f();
    var peak = LOWEST;
    var total = 0.0;
#if ROTATES
    // The first team starts with the new token.
    if job.split == 0u {
        var key = mat2x4f();
#unroll half 2
        if team == 0u && 2u * lane + half < QUADS {
            let token = new_token(job, 2u * lane + half, scales.y, job.first_row == 0u);
            key[half] = token[0];
            weighted[half] = token[1];
        }
#end
        let product = team_sum(local, width, vec4f(dot8(query, key))).x;
        peak = only_if(team == 0u, score_of(span, row, span.position, product)).value;
        total = f32(team == 0u);
    }
#end

    // A team's four keys start at a multiple of four, and so lie in one page.
    for (var first = range.x / 4u * 4u; first < range.y && range.x < range.y; first += 4u * TEAMS) {
        let wanted = first + 4u * team + IOTA;
        let loaded = clamp(wanted, vec4u(range.x), vec4u(range.y - 1u));
        let at = key_place(span, job.kv_head, loaded.x);
        var products: vec4f;
        var own_values: array<mat2x4f, 4>;
#unroll n 4
        products[n] = dot8(query, key_octet(at.x + (loaded[n] - loaded.x) * p.k.w, lane));
        own_values[n] = value_octet(at.y + (loaded[n] - loaded.x) * p.v.w, lane);
#end
        products = team_sum(local, width, products);

        var scores: array<Score, 4>;
        var new_peak = peak;
#unroll n 4
        scores[n] = only_if(wanted[n] == loaded[n], score_of(span, row, loaded[n], products[n]));
        new_peak = max(new_peak, scores[n].value);
#end
        let fade = exp_of(peak - new_peak);
        peak = new_peak;
        total *= fade;
        weighted *= fade;
#unroll n 4
        let weight = weight_of(scores[n], peak);
        total += weight;
        weighted += own_values[n] * weight;
#end
    }

    workgroupBarrier();
    if lane == 0u {
        eighths[team] = vec4f(peak, total, 0.0, 0.0);
    }
    workgroupBarrier();
    var joint_peak = LOWEST;
    for (var other = 0u; other < TEAMS; other++) {
        joint_peak = max(joint_peak, eighths[other].x);
    }
    let fade = exp_of(peak - joint_peak);
    workgroupBarrier();
    if lane == 0u {
        eighths[team].y = total * fade;
    }
#unroll half 2
    exchange[local] = weighted[half] * fade;
    workgroupBarrier();
    if team == 0u && 2u * lane + half < VALUE_QUADS {
        var sum = vec4f();
        var joint_total = 0.0;
        for (var other = 0u; other < TEAMS; other++) {
            sum += exchange[other * LANES + lane];
            joint_total += eighths[other].y;
        }
        finish(job, row, 2u * lane + half, sum, joint_peak, joint_total);
    }
    workgroupBarrier();
#end
}
