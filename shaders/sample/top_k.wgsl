// The k largest values of each row, largest first, and where they stand. NaN counts as largest, and of equal
// values the earlier wins. A workgroup finds its row's k-th key a byte at a time (radix select).

var<workgroup> histogram: array<atomic<u32>, 256>;
// The byte chosen, how many keys with it are still wanted, and how many there are.
var<workgroup> choice: vec3u;
var<workgroup> found: array<vec2u, MAX_K>;
var<workgroup> found_count: atomic<u32>;

// 64 bits, high word first, and different for every index.
fn key_of(row: u32, i: u32) -> vec2u {
    return vec2u(ordered(widen(x_TYPE, vec4u(x_raw_at(row * p.len + i)))).x, ~i);
}

fn below(a: vec2u, b: vec2u) -> bool {
    return a.x < b.x || (a.x == b.x && a.y < b.y);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let row = group_index(group);
    var threshold = vec2u();
    var known = vec2u();
    var wanted = p.k;
    if local == 0u {
        atomicStore(&found_count, 0u);
    }
    for (var byte = 0u; byte < 8u; byte++) {
        let word = select(vec2u(0u, 1u), vec2u(1u, 0u), byte < 4u);
        let shift = 24u - byte % 4u * 8u;
        atomicStore(&histogram[local], 0u);
        workgroupBarrier();
        for (var i = local; i < p.len; i += THREADS) {
            let key = key_of(row, i);
            if all((key & known) == threshold) {
                atomicAdd(&histogram[(dot(key, word) >> shift) & 255u], 1u);
            }
        }
        workgroupBarrier();
        if local == 0u {
            var bucket = 255u;
            var rest = wanted;
            while bucket > 0u && atomicLoad(&histogram[bucket]) < rest {
                rest -= atomicLoad(&histogram[bucket]);
                bucket--;
            }
            choice = vec3u(bucket, rest, atomicLoad(&histogram[bucket]));
        }
        let chosen = workgroupUniformLoad(&choice);
        threshold |= word * (chosen.x << shift);
        known |= word * (255u << shift);
        wanted = chosen.y;
        if chosen.y == chosen.z {
            break;
        }
    }

    for (var i = local; i < p.len; i += THREADS) {
        if !below(key_of(row, i), threshold) {
            found[atomicAdd(&found_count, 1u)] = key_of(row, i);
        }
    }
    workgroupBarrier();
    for (var i = local; i < p.k; i += THREADS) {
        var rank = 0u;
        for (var other = 0u; other < p.k; other++) {
            rank += u32(below(found[i], found[other]));
        }
        let index = ~found[i].y;
        values_put(row * p.k + rank, widen(x_TYPE, vec4u(x_raw_at(row * p.len + index))), 1u);
        indices_put(row * p.k + rank, vec4u(index), 1u);
    }
}
