// For a driver that fails `top_k_workgroup`: each value counts the larger ones in its part, and gives up at k.
// That is more work, and needs neither barriers nor atomics.

#import top_k

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let longest = ceil_div(p.len, p.parts);
    let part = thread_index(group, local) / longest;
    let range = part_range(part);
    let i = range.x + thread_index(group, local) % longest;
    if part >= p.rows * p.parts || i >= range.y {
        return;
    }
    let key = key_of(i);
    var rank = 0u;
    for (var other = range.x; other < range.y && rank < p.k; other += 4u) {
#unroll n 4
        rank += u32(other + n < range.y && below(key, key_of(other + n)));
#end
    }
    if rank < p.k {
        put(part, rank, i);
    }
}
