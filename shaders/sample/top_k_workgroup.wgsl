// A workgroup of 256 takes one part, and finds its k-th key a byte at a time (radix select).

#import top_k

var<workgroup> histogram: array<atomic<u32>, 256>;
// The sums of every sixteen buckets.
var<workgroup> sixteenths: array<u32, 16>;
// The byte chosen, how many keys with it are still wanted, and how many there are.
var<workgroup> choice: vec3u;
var<workgroup> found: array<vec2u, MAX_K>;
var<workgroup> found_count: atomic<u32>;

// How many keys have a larger byte than `bucket`.
fn count_above(bucket: u32) -> u32 {
    var count = 0u;
    for (var i = 1u; i < 16u; i++) {
        count += select(0u, sixteenths[i], i > bucket / 16u);
        count += select(0u, atomicLoad(&histogram[bucket / 16u * 16u + i]), i > bucket % 16u);
    }
    return count;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let part = group_index(group);
    let range = part_range(part);
    var threshold = vec2u();
    var known = vec2u();
    var wanted = p.k;
    var searching = true;
    if local == 0u {
        atomicStore(&found_count, 0u);
    }
    // The loop never ends early: Direct3D's older compiler refuses barriers that depend on workgroup memory.
    for (var byte = 0u; byte < 8u; byte++) {
        let word = select(vec2u(0u, 1u), vec2u(1u, 0u), byte < 4u);
        let shift = 24u - byte % 4u * 8u;
        atomicStore(&histogram[local], 0u);
        workgroupBarrier();
        for (var i = range.x + local; searching && i < range.y; i += THREADS) {
            let key = key_of(i);
            if all((key & known) == threshold) {
                atomicAdd(&histogram[(dot(key, word) >> shift) & 255u], 1u);
            }
        }
        workgroupBarrier();
        if searching && local < 16u {
            var sum = 0u;
            for (var i = 0u; i < 16u; i++) {
                sum += atomicLoad(&histogram[local * 16u + i]);
            }
            sixteenths[local] = sum;
        }
        workgroupBarrier();
        let count = atomicLoad(&histogram[local]);
        if count > 0u {
            let above = count_above(local);
            if above < wanted && wanted <= above + count {
                choice = vec3u(local, wanted - above, count);
            }
        }
        workgroupBarrier();
        if searching {
            threshold |= word * (choice.x << shift);
            known |= word * (255u << shift);
            wanted = choice.y;
            searching = choice.y != choice.z;
        }
    }

    for (var i = range.x + local; i < range.y; i += THREADS) {
        if !below(key_of(i), threshold) {
            found[atomicAdd(&found_count, 1u)] = key_of(i);
        }
    }
    workgroupBarrier();
    for (var i = local; i < p.k; i += THREADS) {
        var rank = 0u;
        for (var other = 0u; other < p.k; other++) {
            rank += u32(below(found[i], found[other]));
        }
        put(part, rank, ~found[i].y);
    }
}
