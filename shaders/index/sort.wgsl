// One pass of a stable merge sort of each row. An invocation finds the new place of one value: by counting within
// its run in the first pass, and by a binary search of the neighbouring run in the others.

fn key_of(start: u32, place: u32) -> u32 {
    let raw = x_raw_at(start + place);
    var key = select(raw, raw ^ SIGN, x_TYPE == I32);
    if x_TYPE != I32 && x_TYPE != U32 {
        key = ordered(widen(x_TYPE, vec4u(raw))).x;
    }
    return select(key, ~key, p.descending != 0u);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let thread = thread_index(group, local);
    if thread >= p.rows * p.len {
        return;
    }
    let i = thread % p.len;
    let start = thread - i;
    let first = i - i % p.run;
    let end = min(first + p.run, p.len);
#if order
    let origin = order_raw_at(thread);
    let key = key_of(start, origin);
    let middle = min(first + p.run / 2u, p.len);
    let is_left = i < middle;
    var low = select(first, middle, is_left);
    var high = select(middle, end, is_left);
    for (var turn = 0u; turn < 32u && low < high; turn++) {
        let probe = low + (high - low) / 2u;
        let other = key_of(start, order_raw_at(start + probe));
        if other < key || (other == key && !is_left) {
            low = probe + 1u;
        } else {
            high = probe;
        }
    }
    let place = i + low - middle;
#else
    let origin = i;
    let key = key_of(start, i);
    var place = first;
    for (var j = first; j < end; j++) {
        let other = key_of(start, j);
        place += u32(other < key || (other == key && j < i));
    }
#end
    y_put(start + place, vec4u(origin), 1u);
}
