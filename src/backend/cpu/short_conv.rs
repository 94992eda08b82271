//! A causal convolution of each channel by itself.

use bytemuck::cast_slice;
use fearless_simd::dispatch;

use super::math::silu;
use super::threads::grain;
use super::view::{Input, Output};
use crate::kernels::{NONE, ShortConv, Stretch};

/// The first `count` of a table of stretches.
pub(super) fn stretches_in<'a>(table: Input<'a>, count: u32) -> &'a [Stretch] {
    cast_slice(&table.bytes[..count as usize * size_of::<Stretch>()])
}

pub(super) fn short_conv(
    p: &ShortConv,
    x: Input,
    weight: Input,
    bias: Option<Input>,
    stretches: Input,
    mut y: Output,
    mut states: Output,
) {
    let [channels, taps, pitch, state_len] = [p.channels, p.taps, p.pitch, p.state_len].map(|n| n as usize);
    let kept = (taps - 1) * channels;
    // [taps, channels]
    let mut weights = vec![0.0; taps * channels];
    for (tap, weights) in weights.chunks_mut(channels).enumerate() {
        weight.load_strided(tap, taps, weights);
    }
    let bias = bias.map_or_else(|| vec![0.0; channels], |bias| bias.to_vec(0, channels));
    let mut factors = vec![0.0; channels];

    for &Stretch { first_row, rows, before, after } in stretches_in(stretches, p.stretches) {
        let [first_row, rows] = [first_row, rows].map(|n| n as usize);
        // The inputs in the state, and then the stretch's own.
        let mut inputs = vec![0.0; kept + rows * channels];
        if before != NONE {
            states.as_input().load(before as usize * state_len, &mut inputs[..kept]);
        }
        for (row, values) in (first_row..).zip(inputs[kept..].chunks_mut(channels)) {
            x.load(row * pitch, values);
            if p.gated != 0 {
                let factors = x.read(row * pitch + 2 * channels, &mut factors);
                values.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
            }
        }
        states.store(after as usize * state_len, &inputs[rows * channels..]);

        y.tail(first_row * channels).for_chunks(rows * channels, grain(channels) * channels, |start, mut y| {
            let mut sums = vec![0.0; channels];
            let mut gates = vec![0.0; channels];
            dispatch!(x.level, _ => for at in (0..y.len()).step_by(channels) {
                sums.copy_from_slice(&bias);
                for (weights, inputs) in weights.chunks(channels).zip(inputs[start + at..].chunks(channels)) {
                    for (sum, (weight, input)) in sums.iter_mut().zip(weights.iter().zip(inputs)) {
                        *sum += weight * input;
                    }
                }
                if p.gated == 0 {
                    sums.iter_mut().for_each(|sum| *sum = silu(*sum));
                } else {
                    let row = first_row + (start + at) / channels;
                    let gates = x.read(row * pitch + channels, &mut gates);
                    sums.iter_mut().zip(gates).for_each(|(sum, gate)| *sum *= gate);
                }
                y.store(at, &sums);
            });
        });
    }
}
