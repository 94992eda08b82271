// The gated delta rule, four tokens at a time; `ops/recurrent.rs` has the formulas. The columns of a head's state are
// independent. LANES invocations hold one column in their registers from the first row to the last, and meet at a
// barrier once a chunk. On software adapters one invocation holds it all.

#import delta

const COLUMNS = THREADS / LANES;

#if SHARED
var<workgroup> exchange: array<mat2x4f, THREADS>;
#end

// Every invocation must call this, and each gets the sum of its column's lanes.
fn across_lanes(local: u32, own: mat2x4f) -> mat2x4f {
#if SHARED
    workgroupBarrier();
    exchange[local] = own;
    workgroupBarrier();
    var sum = mat2x4f();
#unroll lane LANES
    sum += exchange[lane * COLUMNS + local % COLUMNS];
#end
    return sum;
#else
    return own;
#end
}

fn quads_at(at: vec4u) -> mat4x4f {
    return mat4x4f(qkv_quad(at.x), qkv_quad(at.y), qkv_quad(at.z), qkv_quad(at.w));
}

fn matrix_at(at: u32) -> mat4x4f {
    return mat4x4f(terms_quad(at), terms_quad(at + 4u), terms_quad(at + 8u), terms_quad(at + 12u));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let tiles = ceil_div(p.value_dim, COLUMNS);
    let head = group_index(group) / tiles % p.heads;
    let stretch = load_stretch(group_index(group) / (tiles * p.heads));
    if p.first >= stretch.rows {
        return;
    }
    let lane = local / COLUMNS;
    let wanted = group_index(group) % tiles * COLUMNS + local % COLUMNS;
    let column = min(wanted, p.value_dim - 1u);
    let column_at = p.state_at + head * KEY_DIM * p.value_dim + column;

    // Loops use a copy, so that only constants ever index `state` and it can stay in registers.
    var copy: array<vec4f, OWNED>;
    let slot = select(stretch.after, stretch.before, p.first == 0u);
    for (var n = 0u; slot != NONE && n < OWNED; n++) {
        let depths = (n * LANES + lane) * 4u + IOTA;
        let stored = states_bits(slot * p.state_len + column_at + depths * p.value_dim);
        copy[n] = floats(select(vec4u(), stored, depths < vec4u(KEY_DIM)));
    }
    var state = copy;

    let at = query_and_key_at(head);
    let value_at = 2u * p.key_heads * KEY_DIM + head * p.value_dim + column / 4u * 4u;
    let end = stretch.first_row + min(stretch.rows, p.first + p.range);
    for (var row = stretch.first_row + p.first; row < end; row += 4u) {
        let starts = chunk_starts(stretch, row);
        // The column's products with the four keys, and with the four queries.
        var recalled = mat2x4f();
#repeat n OWNED
        let depth = (n * LANES + lane) * 4u;
        recalled[0] += state[n] * block_at(starts + at.y, depth);
        recalled[1] += state[n] * block_at(starts + at.x, depth);
#end
        recalled = across_lanes(local, recalled);

        let first = (row * p.heads + head) * TERMS;
        let values = transpose(quads_at(starts + value_at))[column % 4u];
        let writes = matrix_at(first) * (values - terms_quad(first + 32u) * recalled[0]);
        let results = terms_quad(first + 36u) * recalled[1] + matrix_at(first + 16u) * writes;
        for (var t = lane; wanted == column && t < min(4u, end - row); t += LANES) {
            y_store(((row + t) * p.heads + head) * p.value_dim + column, vec4f(results[t]), 1u);
        }
        let lasting = terms_quad(first + 40u) * writes;
        let fade = terms_quad(first + 44u);
#repeat n OWNED
        state[n] = state[n] * fade + block_at(starts + at.y, (n * LANES + lane) * 4u) * lasting;
#end
    }

    copy = state;
    for (var i = 0u; wanted == column && i < 4u * OWNED; i++) {
        let depth = (i / 4u * LANES + lane) * 4u + i % 4u;
        if depth < KEY_DIM {
            states_store(stretch.after * p.state_len + column_at + depth * p.value_dim, vec4f(copy[i / 4u][i % 4u]), 1u);
        }
    }
}
