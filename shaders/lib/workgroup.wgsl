// Sums and maxima over a workgroup. Every invocation must call these, and each gets the result.

// Without the workgroup's id: Chrome takes a whole struct for non-uniform if one member is.
struct Thread {
    @builtin(local_invocation_index) local: u32,
#if SUBGROUPS
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_size) lanes: u32,
#end
}

var<workgroup> exchange: array<f32, THREADS>;

fn workgroup_fold(thread: Thread, value: f32, maximum: bool) -> f32 {
    workgroupBarrier();
    exchange[thread.local] = value;
    workgroupBarrier();
#if SUBGROUPS
    // Each subgroup folds all the values by itself, which needs no further barrier.
    var result = exchange[thread.lane];
    for (var i = thread.lane + thread.lanes; i < THREADS; i += thread.lanes) {
        result = select(result + exchange[i], max(result, exchange[i]), maximum);
    }
    return select(subgroupAdd(result), subgroupMax(result), maximum);
#else
    for (var reach = THREADS / 2u; reach > 0u; reach /= 2u) {
        if thread.local < reach {
            let mine = exchange[thread.local];
            let other = exchange[thread.local + reach];
            exchange[thread.local] = select(mine + other, max(mine, other), maximum);
        }
        workgroupBarrier();
    }
    return exchange[0];
#end
}

fn workgroup_sum(thread: Thread, value: f32) -> f32 {
    return workgroup_fold(thread, value, false);
}

fn workgroup_max(thread: Thread, value: f32) -> f32 {
    return workgroup_fold(thread, value, true);
}
