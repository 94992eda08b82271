//! Optimiser steps, in place.

use fearless_simd::dispatch;

use super::threads::{self, grain};
use super::view::{BLOCK, Input, Output};
use crate::base::DType;
use crate::base::threefry::{random_bits, unit_interval};
use crate::kernels::{MAX_SKIPS_IN_A_ROW, Status, Step};

pub(super) fn begin_step(p: &Step, squares: Input, mut clock: Output, status: &mut Status) {
    let [last_scale, skipped, first, second] = std::array::from_fn(|i| clock.as_input().get(i));
    let norm = squares.get(0).sqrt();
    if !norm.is_finite() {
        status.skipped_steps = status.skipped_steps.wrapping_add(1);
        // The cast makes zero of the negative number that a step which was taken gives.
        let in_a_row = -last_scale as u32 % MAX_SKIPS_IN_A_ROW + 1;
        if in_a_row == MAX_SKIPS_IN_A_ROW {
            status.stalls = status.stalls.wrapping_add(1);
            status.last_stall = p.serial;
        }
        return clock.store(0, &[-(in_a_row as f32), skipped + 1.0]);
    }
    let scale = if p.max_norm > 0.0 { (p.max_norm / (norm + 1e-6)).min(1.0) } else { 1.0 };
    clock.store(0, &[scale, skipped, first + p.rate1 * (1.0 - first), second + p.rate2 * (1.0 - second)]);
}

/// One of the two neighbours of `value` in `dtype`, the nearer with the greater chance.
#[inline(always)]
fn dithered(dtype: DType, value: f32, random: u32) -> f32 {
    const F16_STEPS: f32 = (1 << 24) as f32;
    let dropped = if dtype == DType::F16 { 0x1fff } else { 0xffff };
    if dtype == DType::F32 || !value.is_finite() {
        value
    } else if dtype == DType::F16 && value.abs() < half::f16::MIN_POSITIVE.to_f32_const() {
        let steps = value.abs() * F16_STEPS;
        ((steps.floor() + f32::from(unit_interval(random) < steps.fract())) / F16_STEPS).copysign(value)
    } else {
        f32::from_bits((value.to_bits() + (random & dropped)) & !dropped)
    }
}

pub(super) fn step(
    p: &Step,
    gradient: Input,
    clock: Input,
    mut weight: Output,
    mut state: [Option<Output>; 3],
) {
    let [scale, _, correction1, correction2] = std::array::from_fn(|i| clock.get(i));
    if scale < 0.0 {
        return;
    }
    let len = p.len as usize;
    let job = grain(1);
    let mut states = state.each_mut().map(|state| {
        state.as_mut().map(|state| bytemuck::cast_slice_mut::<_, f32>(state.bytes)[..len].chunks_mut(job))
    });
    let mut jobs: Vec<_> = weight
        .chunks(len, job)
        .map(|weight| (weight, states.each_mut().map(|s| s.as_mut()?.next())))
        .collect();

    threads::for_chunks(&mut jobs, 1, &|index, jobs| {
        let (weight, [master, first, second]) = &mut jobs[0];
        let mut w = [0.0; BLOCK];
        let mut g = [0.0; BLOCK];
        for at in (0..weight.len()).step_by(BLOCK) {
            let range = at..weight.len().min(at + BLOCK);
            let w = &mut w[..range.len()];
            let g = &mut g[..range.len()];
            let start = index * job + at;
            gradient.load(start, g);
            match master {
                Some(master) => w.copy_from_slice(&master[range.clone()]),
                None => weight.as_input().load(at, w),
            }
            dispatch!(gradient.level, _ => match (&mut *first, &mut *second) {
                (Some(first), Some(second)) => {
                    for ((w, g), (m, v)) in w.iter_mut().zip(&*g).zip(first[at..].iter_mut().zip(&mut second[at..])) {
                        let g = g * scale;
                        *m += p.rate1 * (g - *m);
                        *v += p.rate2 * (g * g - *v);
                        let direction = *m / correction1 / ((*v / correction2).sqrt() + p.eps);
                        *w -= p.learning_rate * (p.weight_decay * *w + direction);
                    }
                }
                (Some(momentum), None) => {
                    for ((w, g), m) in w.iter_mut().zip(&*g).zip(&mut momentum[at..]) {
                        *m = g * scale + p.weight_decay * *w + p.momentum * *m;
                        *w -= p.learning_rate * *m;
                    }
                }
                _ => w.iter_mut().zip(&*g).for_each(|(w, g)| *w -= p.learning_rate * (g * scale + p.weight_decay * *w)),
            });
            if let Some(master) = master {
                master[range].copy_from_slice(w);
            }
            if p.stochastic != 0 {
                for (pair, values) in (start as u32 / 2..).zip(w.chunks_mut(2)) {
                    let random = random_bits([p.seed_low, p.seed_high], p.stream, pair);
                    values
                        .iter_mut()
                        .zip(random)
                        .for_each(|(w, random)| *w = dithered(weight.dtype, *w, random));
                }
            }
            weight.store(at, w);
        }
    });
}
