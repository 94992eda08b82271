//! The gated delta rule, whose formulas `ops/recurrent.rs` has. Vectors run along the columns of a head's state,
//! which passes through the cache once for each chunk of tokens.

use std::array::from_fn;

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::math::{dot, exp, log_1p, sigmoid};
use super::short_conv::stretches_in;
use super::threads::{self, grain};
use super::view::{Input, Output};
use crate::kernels::{DELTA_CHUNK as CHUNK, DELTA_TERMS, Delta, NONE, Stretch};

const EPS: f32 = 1e-6;
/// A state's rows are padded to whole vectors of any width.
const WIDEST: usize = 16;

/// One number for each token of a chunk.
type Tokens = [f32; CHUNK];

/// In the matrices, entry `s` says what token `s` gives each of the others.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Terms {
    writes: [Tokens; CHUNK],
    reads: [Tokens; CHUNK],
    by_key: Tokens,
    by_query: Tokens,
    lasting: Tokens,
    fade: Tokens,
}

const _: () = assert!(size_of::<Terms>() == 4 * DELTA_TERMS);

/// One head of the tokens of a chunk. Past the stretch's end they repeat its last.
struct Chunk<'a> {
    rows: [usize; CHUNK],
    queries: [&'a [f32]; CHUNK],
    keys: [&'a [f32]; CHUNK],
    values: [&'a [f32]; CHUNK],
}

impl<'a> Chunk<'a> {
    fn new(p: &Delta, qkv: Input<'a>, stretch: &Stretch, row: usize, head: usize) -> Self {
        let [heads, key_heads, key_dim, value_dim] =
            [p.heads, p.key_heads, p.key_dim, p.value_dim].map(|n| n as usize);
        let all: &[f32] = cast_slice(qkv.bytes);
        let pitch = 2 * key_heads * key_dim + heads * value_dim;
        let rows = from_fn(|t| (row + t).min((stretch.first_row + stretch.rows - 1) as usize));
        let part = |start: usize, len: usize| rows.map(|row| &all[row * pitch + start..][..len]);
        let key_head = head / (heads / key_heads);
        Self {
            rows,
            queries: part(key_head * key_dim, key_dim),
            keys: part((key_heads + key_head) * key_dim, key_dim),
            values: part(2 * key_heads * key_dim + head * value_dim, value_dim),
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices are tokens, as in the formulas")]
    fn terms<S: Simd>(&self, simd: S, beta: Tokens, decay: Tokens) -> Terms {
        let Self { queries, keys, .. } = self;
        let mut key_scales = [0.0; CHUNK];
        let mut terms = Terms::default();
        let mut faded = 1.0;
        for t in 0..CHUNK {
            key_scales[t] = 1.0 / (dot(simd, keys[t], keys[t]) + EPS).sqrt();
            let query_scale = 1.0 / ((dot(simd, queries[t], queries[t]) + EPS) * keys[t].len() as f32).sqrt();
            faded *= decay[t];
            terms.by_key[t] = faded * key_scales[t];
            terms.by_query[t] = faded * query_scale;
            terms.writes[t][t] = beta[t];
            let mut fade = 1.0;
            for s in (0..=t).rev() {
                let seen = fade * key_scales[s];
                terms.reads[s][t] = seen * dot(simd, queries[t], keys[s]) * query_scale;
                terms.lasting[s] = seen;
                if s < t {
                    let overlap = beta[t] * seen * dot(simd, keys[t], keys[s]) * key_scales[t];
                    terms.writes.iter_mut().for_each(|from| from[t] -= overlap * from[s]);
                }
                fade *= decay[s];
            }
        }
        Terms { fade: [faded; CHUNK], ..terms }
    }

    /// Takes `state` [key_dim, pitch] past the chunk, and fills `results` [CHUNK, pitch].
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices pick registers")]
    fn run<S: Simd>(&self, simd: S, terms: &Terms, state: &mut [f32], results: &mut [f32]) {
        let lanes = S::f32s::LEN;
        let pitch = results.len() / CHUNK;
        let key_dim = state.len() / pitch;
        let [keys, queries] = [self.keys, self.queries].map(|all| all.map(|one| &one[..key_dim]));
        for (values, results) in self.values.iter().zip(results.chunks_mut(pitch)) {
            results[..values.len()].copy_from_slice(values);
        }
        let zero = S::f32s::splat(simd, 0.0);
        for column in (0..pitch).step_by(lanes) {
            let mut by_key = [zero; CHUNK];
            let mut by_query = [zero; CHUNK];
            for (depth, line) in (0..key_dim).zip(state.chunks_exact(pitch)) {
                let held = S::f32s::from_slice(simd, &line[column..][..lanes]);
                for t in 0..CHUNK {
                    by_key[t] = held.mul_add(keys[t][depth], by_key[t]);
                    by_query[t] = held.mul_add(queries[t][depth], by_query[t]);
                }
            }
            let mut writes = [zero; CHUNK];
            for s in 0..CHUNK {
                let value = S::f32s::from_slice(simd, &results[s * pitch + column..][..lanes]);
                let surprise = value - by_key[s] * terms.by_key[s];
                for t in s..CHUNK {
                    writes[t] = surprise.mul_add(terms.writes[s][t], writes[t]);
                }
            }
            let mut lasting = [zero; CHUNK];
            for t in 0..CHUNK {
                let mut result = by_query[t] * terms.by_query[t];
                for s in 0..=t {
                    result = writes[s].mul_add(terms.reads[s][t], result);
                }
                result.store_slice(&mut results[t * pitch + column..][..lanes]);
                lasting[t] = writes[t] * terms.lasting[t];
            }
            for (depth, line) in (0..key_dim).zip(state.chunks_exact_mut(pitch)) {
                let place = &mut line[column..][..lanes];
                let mut held = S::f32s::from_slice(simd, place) * terms.fade[0];
                for t in 0..CHUNK {
                    held = lasting[t].mul_add(keys[t][depth], held);
                }
                held.store_slice(place);
            }
        }
    }
}

pub(super) fn delta_gates(
    p: &Delta,
    qkv: Input,
    gates: Input,
    rates: Input,
    stretches: Input,
    mut y: Output,
) {
    let heads = p.heads as usize;
    let row_len = heads * DELTA_TERMS;
    for stretch in stretches_in(stretches, p.stretches) {
        let [first_row, rows] = [stretch.first_row, stretch.rows].map(|n| n as usize);
        let job = CHUNK * grain(32 * heads * p.key_dim as usize) * row_len;
        y.tail(first_row * row_len).for_chunks(rows * row_len, job, |start, y| {
            let firsts = (first_row + start / row_len..).step_by(CHUNK);
            for (row, all) in firsts.zip(cast_slice_mut::<_, Terms>(y.bytes).chunks_mut(CHUNK * heads)) {
                dispatch!(qkv.level, simd => for (head, terms) in all[..heads].iter_mut().enumerate() {
                    let chunk = Chunk::new(p, qkv, stretch, row, head);
                    // A token past the end writes nothing, and lets nothing fade.
                    let (mut beta, mut decay) = ([0.0; CHUNK], [1.0; CHUNK]);
                    for t in (0..CHUNK).filter(|&t| chunk.rows[t] == row + t) {
                        let at = (row + t) * p.gates_pitch as usize + p.gates_at as usize + head;
                        let logit = gates.get(at + heads) + rates.get(heads + head);
                        let step = logit.max(0.0) + log_1p(exp(-logit.abs()));
                        beta[t] = sigmoid(gates.get(at));
                        decay[t] = exp(-exp(rates.get(head)) * step);
                    }
                    *terms = chunk.terms(simd, beta, decay);
                });
            }
        });
    }
}

/// One head of one stretch. Both are padded.
#[derive(Default)]
struct Job {
    state: Vec<f32>,
    results: Vec<f32>,
}

pub(super) fn delta_rule(
    p: &Delta,
    qkv: Input,
    terms: Input,
    stretches: Input,
    mut y: Output,
    mut states: Output,
) {
    let [heads, key_dim, value_dim] = [p.heads, p.key_dim, p.value_dim].map(|n| n as usize);
    let pitch = value_dim.next_multiple_of(WIDEST);
    let terms: &[Terms] = cast_slice(&terms.bytes[..p.rows as usize * heads * size_of::<Terms>()]);
    let state_at = |slot: u32, head: usize| {
        slot as usize * p.state_len as usize + p.state_at as usize + head * key_dim * value_dim
    };
    let mut jobs: Vec<Job> = (0..heads).map(|_| Job::default()).collect();
    for stretch in stretches_in(stretches, p.stretches).iter().filter(|stretch| p.first < stretch.rows) {
        let first = (stretch.first_row + p.first) as usize;
        let rows = first..first + p.range.min(stretch.rows - p.first) as usize;
        let slot = if p.first == 0 { stretch.before } else { stretch.after };
        let stored = states.as_input();
        threads::for_chunks(&mut jobs, 1, &|head, job| {
            let Job { state, results } = &mut job[0];
            *state = vec![0.0; key_dim * pitch];
            *results = vec![0.0; rows.len().next_multiple_of(CHUNK) * pitch];
            for (depth, line) in state.chunks_mut(pitch).enumerate().filter(|_| slot != NONE) {
                stored.load(state_at(slot, head) + depth * value_dim, &mut line[..value_dim]);
            }
            for (row, results) in rows.clone().step_by(CHUNK).zip(results.chunks_mut(CHUNK * pitch)) {
                let chunk = Chunk::new(p, qkv, stretch, row, head);
                dispatch!(qkv.level, simd => chunk.run(simd, &terms[row * heads + head], state, results));
            }
        });
        for (head, Job { state, results }) in jobs.iter().enumerate() {
            for (depth, line) in state.chunks(pitch).enumerate() {
                states.store(state_at(stretch.after, head) + depth * value_dim, &line[..value_dim]);
            }
            for (row, result) in rows.clone().zip(results.chunks(pitch)) {
                y.store((row * heads + head) * value_dim, &result[..value_dim]);
            }
        }
    }
}
