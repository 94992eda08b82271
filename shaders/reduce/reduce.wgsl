// One stage of a reduction: y[outer, part, inner] folds up to `p.span` values of x[outer, :, inner].
// Stages repeat until one part is left, so sums are blocked, loops are short and there is no barrier.
// An invocation owns four neighbouring results.

var<private> sums: vec4f;
// A sum's terms that are not finite, which fast math may lose: the largest bits as a signed and as an unsigned
// integer, which are those of the worst positive and the worst negative term.
var<private> worst_positive: vec4i;
var<private> worst_negative: vec4u;
// An extreme's bits.
var<private> best: vec4u;
var<private> best_rank: vec4u;
var<private> best_at: vec4u;

const EXTREME = OP == Max || OP == Min;

fn fold(bits: vec4u, shift: vec4u, at: vec4u, inside: vec4<bool>) {
    if EXTREME {
        let rank = ordered(bits ^ vec4u(select(0u, SIGN, OP == Min)));
#if indices
        let better = inside & ((rank > best_rank) | ((rank == best_rank) & (at < best_at)));
        best_at = select(best_at, at, better);
#else
        let better = inside & (rank > best_rank);
#end
        best = select(best, bits, better);
        best_rank = select(best_rank, rank, better);
        return;
    }
    var term = bits;
    if OP == SumSquares {
        let distance = ieee_sub(bits, shift);
        term = select(magnitude(distance), bits_of(floats(distance) * floats(distance)), is_finite(distance));
    } else if OP == SumExp {
        term = ieee_exp(ieee_sub(bits, shift));
    }
    term = select(vec4u(), term, inside);
    sums += floats(term);
    worst_positive = max(worst_positive, bitcast<vec4i>(term));
    worst_negative = max(worst_negative, term);
}

// The bits of the sums, times the scale.
fn total() -> vec4u {
    let positive = bitcast<vec4u>(worst_positive);
    let special = ieee_add(
        select(positive, vec4u(), is_finite(positive)),
        select(worst_negative, vec4u(), is_finite(worst_negative)),
    );
    return ieee_mul(select(special, bits_of(sums), is_finite(special)), bits_of(vec4f(p.scale)));
}

fn origin(index: vec4u, at: vec4u) -> vec4u {
#if origins
    return origins_raw(index);
#else
    return at;
#end
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let count = p.outer * p.parts * p.inner;
    let i = thread_index(group, local) * 4u;
    if i >= count {
        return;
    }
#if ACROSS
    let inner = i % p.inner + IOTA;
    let row = vec4u(i / p.inner);
#else
    let result = min(i + IOTA, vec4u(count - 1u));
    let inner = select(result % p.inner, vec4u(), INNER_IS_ONE != 0u);
    let row = select(result / p.inner, result, INNER_IS_ONE != 0u);
#end
    let outer = select(row / p.parts, row, ONE_PART != 0u);
    let part = row - outer * p.parts;
    let start = outer * p.len * p.inner + inner;
    var shift = vec4u();
#if center
    shift = center_bits(outer * p.inner + inner);
#end
    best = vec4u(select(select(0u, INFINITY, OP == Min), SIGN | INFINITY, OP == Max));
    best_at = vec4u(0xffffffffu);

#if ALONG
    // Neighbouring parts take turns at the quads of a row, so that their loads coalesce.
    let first = (part / LANES * p.span) * LANES + part % LANES * 4u;
    for (var step = 0u; step < p.span; step += 4u) {
        let at = first + step * LANES;
        let index = start + min(at, vec4u(p.len - 4u));
        let quads = array(x_bits(index.xxxx), x_bits(index.yyyy), x_bits(index.zzzz), x_bits(index.wwww));
#unroll j 4
        let bits = vec4u(quads[0][j], quads[1][j], quads[2][j], quads[3][j]);
        fold(bits, shift, origin(index + j, at + j), at < vec4u(p.len));
#end
    }
#else
    for (var step = 0u; step < p.span; step++) {
        let at = part * p.span + step;
        let index = start + min(at, vec4u(p.len - 1u)) * p.inner;
        fold(x_bits(index), shift, origin(index, at), at < vec4u(p.len));
    }
#end

    if !EXTREME {
        best = total();
    }
    y_put(i, narrow(y_TYPE, best, count - i), count - i);
#if indices
    indices_put(i, best_at, count - i);
#end
}
