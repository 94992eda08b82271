// A causal convolution of each channel by itself. An invocation takes four channels of one result or, past the last
// row, of one of the inputs that a stretch leaves in its state.

#import stretches
#import activations

// The `i`th input of a stretch, counting those in its state first.
fn input_at(stretch: Stretch, i: u32, channel: u32) -> vec4f {
    let kept = p.taps - 1u;
    if i < kept {
        if stretch.before == NONE {
            return vec4f();
        }
        return states_quad(stretch.before * p.state_len + i * p.channels + channel);
    }
    let at = (stretch.first_row + i - kept) * p.pitch + channel;
#if GATED
    return x_quad(at) * x_quad(at + 2u * p.channels);
#else
    return x_quad(at);
#end
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let quads = ceil_div(p.channels, 4u);
    let row = thread_index(group, local) / quads;
    let channel = thread_index(group, local) % quads * 4u;
    let left = p.channels - channel;
    if row >= p.rows {
        let number = (row - p.rows) % p.stretches;
        let i = (row - p.rows) / p.stretches;
        if i + 1u < p.taps {
            let stretch = load_stretch(number);
            let at = stretch.after * p.state_len + i * p.channels + channel;
            states_store(at, input_at(stretch, stretch.rows + i, channel), left);
        }
        return;
    }
    let stretch = stretch_of(row);
    var sums = vec4f();
#if bias
    sums = bias_quad(channel);
#end
    for (var tap = 0u; tap < p.taps; tap++) {
        let weights = floats(weight_bits((channel + IOTA) * p.taps + tap));
        sums += weights * input_at(stretch, row - stretch.first_row + tap, channel);
    }
#if GATED
    sums *= x_quad(row * p.pitch + p.channels + channel);
#else
    sums = silu(sums);
#end
    y_store(row * p.channels + channel, sums, left);
}
