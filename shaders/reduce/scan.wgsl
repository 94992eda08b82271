// One stage of a running fold along the middle axis. An invocation takes one part of `p.span` values, and goes on
// from the result for the parts before it, if that is known yet.

#import combine

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let thread = thread_index(group, local);
    let part = thread / p.inner % p.parts;
    let outer = thread / (p.inner * p.parts);
    if outer >= p.outer {
        return;
    }
    let first = part * p.span;
    var at = (outer * p.len + first) * p.inner + thread % p.inner;
    var value = x_raw_at(at);
#if before
    if part > 0u {
        value = combine(before_raw_at(thread - p.inner), value);
    }
#end
    for (var step = first; step < min(first + p.span, p.len); step++) {
        if step > first {
            value = combine(value, x_raw_at(at));
        }
#if y
        y_put(at, vec4u(value), 1u);
#end
        at += p.inner;
    }
#if totals
    totals_put(thread, vec4u(value), 1u);
#end
    report_faults(vec4(true));
}
