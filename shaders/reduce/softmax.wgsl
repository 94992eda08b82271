// y = exp(x) / Σ exp(x) along each row, or with LOG its logarithm, rounded once.

#import special
#import row

const LARGEST = 0x1.fffffep127f;
// A term for NaN and infinity. True sums are at most the row's length.
const POISON = 1e30;

// The bits of four values of the row at `start`. Lanes past the row's end are −∞.
fn values(start: u32, i: u32) -> vec4u {
    return select(vec4u(SIGN | INFINITY), x_bits(start + i + IOTA), IOTA < vec4u(p.len - i));
}

fn compute_row(thread: Thread, row: u32) {
    let first = first_value(thread);
    let start = row * p.len;
    var peaks = vec4f(-LARGEST);
    for (var i = first; i < p.len; i += STEP) {
        peaks = max(peaks, within(values(start, i), LARGEST));
    }
    let peak = bits_of(vec4f(row_max(thread, peaks)));
    var sums = vec4f();
    for (var i = first; i < p.len; i += STEP) {
        let term = ieee_exp(ieee_sub(values(start, i), peak));
        sums += select(vec4f(POISON), floats(term), is_finite(term));
    }
    // A row that is all −∞ sums to zero.
    let total = row_sum(thread, sums);
    let undefined = total < 0.5 || total >= 0.5 * POISON;
    let divisor = vec4f(select(total, 1.0, undefined));
    let logarithm = bits_of(precise_log(divisor));
    for (var i = first; i < p.len; i += STEP) {
        let shifted = ieee_sub(values(start, i), peak);
#if LOG
        let result = ieee_sub(shifted, logarithm);
#else
        let result = bits_of(floats(ieee_exp(shifted)) / divisor);
#end
        y_put(start + i, narrow(y_TYPE, select(result, vec4u(NAN), undefined), p.len - i), p.len - i);
    }
}
