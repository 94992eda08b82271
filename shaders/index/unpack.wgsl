// Looks rows of a compressed matrix up, as `gather` does with a plain one. An invocation owns four neighbouring
// results. A lossless matrix is rebuilt on integer bits, so every one comes back.

#import lookup
#import coded x

fn rows_of_a_matrix() -> u32 {
    return p.rows;
}

// The f32 bits of four weights of a row.
fn weights(row: u32, column: u32) -> vec4u {
    let fetched = x_fetch(x_starts(0u, row, p.rows), column);
    let lane = row % 4u;
#if LOSSLESS
    let all = x_codes(fetched, fetched.second_half);
    let codes = vec4u(all[0][lane], all[1][lane], all[2][lane], all[3][lane]);
    let scaled = codes + (fetched.scales[0][lane] - (127u << 23u));
    var bits = select(scaled, codes, (codes & vec4u(INFINITY)) == vec4u());
    let end = exceptions_raw_at(row / 4u + 1u);
    for (var entry = exceptions_raw_at(row / 4u); entry < end; entry += 2u) {
        let is_here = vec4u(exceptions_raw_at(entry)) == 4u * (column + IOTA) + lane;
        bits = select(bits, vec4u(exceptions_raw_at(entry + 1u)), is_here);
    }
    return bits;
#else
    let columns = transpose(x_unpack(fetched));
    return bits_of(vec4f(columns[0][lane], columns[1][lane], columns[2][lane], columns[3][lane]));
#end
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let i = thread_index(group, local) * 4u;
    if i >= p.count * p.inner {
        return;
    }
    let id = index_raw_at(i / p.inner);
    if id >= p.total {
        report(id, p.total);
    }
    var raw = vec4u();
#if earlier
    raw = earlier_raw(i + IOTA);
#end
    if id - p.first < p.rows {
        raw = convert(F32, y_TYPE, weights(id - p.first, i % p.inner), 4u);
    }
    y_put(i, raw, 4u);
}
