//! Where attention's operands lie, and which keys a query sees. `shaders/lib/spans.wgsl` is the twin.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u16x32};

use crate::backend::cpu::f16;
use crate::backend::cpu::math::tanh;
use crate::backend::cpu::memory::prefetch_later;
use crate::backend::cpu::view::{Direct, Input};
use crate::base::DType;
use crate::kernels::{Attention, PAGE_TOKENS, Span};

#[derive(Clone, Copy)]
pub(in crate::backend::cpu) struct Operands<'a> {
    pub p: &'a Attention,
    pub q: Input<'a>,
    pub keys: Input<'a>,
    pub values: Input<'a>,
    pub spans: Input<'a>,
    pub mask: Option<Input<'a>>,
}

/// The launch's `i`th span.
pub(super) fn load_span(p: &Attention, spans: Input, i: usize) -> Span {
    bytemuck::pod_read_unaligned(
        &spans.bytes[(p.first_span as usize + i) * size_of::<Span>()..][..size_of::<Span>()],
    )
}

/// Where a head of a row starts in an operand with these strides. A mask's may be negative, so the sum wraps.
fn place([offset, of_item, of_head, of_row]: [u32; 4], item: u32, head: u32, row: u32) -> usize {
    offset.wrapping_add(item * of_item + head * of_head).wrapping_add(row.wrapping_mul(of_row)) as usize
}

/// One head of one query of a span.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub query: u32,
    pub head: u32,
}

/// What one KV head of one span attends with.
#[derive(Clone, Copy)]
pub(super) struct Group<'a> {
    pub operands: &'a Operands<'a>,
    pub span: Span,
    pub kv_head: u32,
}

impl<'a> Group<'a> {
    /// The groups are numbered as [spans, kv_heads].
    pub fn new(operands: &'a Operands, number: usize) -> Self {
        let kv_heads = operands.p.kv_heads as usize;
        let span = load_span(operands.p, operands.spans, number / kv_heads);
        Self { operands, span, kv_head: (number % kv_heads) as u32 }
    }

    pub fn sharing(&self) -> usize {
        (self.operands.p.heads / self.operands.p.kv_heads) as usize
    }

    /// How many rows the launch takes. The heads that share this KV head are neighbouring rows.
    pub fn row_count(&self) -> usize {
        let p = self.operands.p;
        p.queries.min(self.span.queries.saturating_sub(p.first_query)) as usize * self.sharing()
    }

    pub fn row(&self, i: usize) -> Row {
        let sharing = self.sharing();
        let query = self.operands.p.first_query + (i / sharing) as u32;
        Row { query, head: self.kv_head * sharing as u32 + (i % sharing) as u32 }
    }

    /// Where a row stands in [rows, heads].
    pub fn index(&self, row: Row) -> usize {
        ((self.span.first_row + row.query) * self.operands.p.heads + row.head) as usize
    }

    /// The keys in a query's window.
    pub fn keys_seen(&self, query: u32) -> Range<usize> {
        let p = self.operands.p;
        let position = self.span.position + query;
        position.saturating_sub(p.behind) as usize..self.span.keys.min(position + p.ahead + 1) as usize
    }

    /// The rows whose windows hold any of `keys`.
    pub fn rows_seeing(&self, keys: &Range<usize>) -> Range<usize> {
        let p = self.operands.p;
        let first = (keys.start as u32).saturating_sub(self.span.position + p.ahead);
        let end = (keys.end as u32 + p.behind).saturating_sub(self.span.position);
        let [first, end] = [first, end].map(|query| query.min(self.span.queries) as usize * self.sharing());
        first..end
    }

    /// Fills the start of `into` with a row's query, times the scale.
    pub fn load_query(&self, row: Row, into: &mut [f32]) {
        let Operands { p, q, .. } = self.operands;
        let into = &mut into[..p.head_dim as usize];
        q.load(place(p.q, self.span.item, row.head, row.query), into);
        into.iter_mut().for_each(|value| *value *= p.scale);
    }

    /// Widens `keys` into rows of `into` that are `pitch` apart.
    #[inline(always)]
    pub fn stage_keys<S: Simd>(&self, simd: S, keys: Range<usize>, into: &mut [f32], pitch: usize) {
        let Operands { p, keys: source, .. } = *self.operands;
        self.stage(simd, (source, p.k, p.head_dim as usize), keys, into, pitch);
    }

    /// As `stage_keys`, for their values.
    #[inline(always)]
    pub fn stage_values<S: Simd>(&self, simd: S, keys: Range<usize>, into: &mut [f32], pitch: usize) {
        let Operands { p, values: source, .. } = *self.operands;
        self.stage(simd, (source, p.v, p.value_dim as usize), keys, into, pitch);
    }

    #[inline(always)]
    fn stage<S: Simd>(
        &self,
        simd: S,
        (source, strides, dim): (Input, [u32; 4], usize),
        keys: Range<usize>,
        into: &mut [f32],
        pitch: usize,
    ) {
        let step = strides[3] as usize;
        let mut rows = into.chunks_mut(pitch);
        let mut key = keys.start;
        while key < keys.end {
            let count = (PAGE_TOKENS - key % PAGE_TOKENS).min(keys.end - key);
            let first = self.key_place(strides, key);
            for (i, into) in (0..count).zip(&mut rows) {
                let at = first + i * step;
                // Inline for the 16-bit types: a call for each key would cost as much as its arithmetic.
                match source.dtype {
                    DType::BF16 => widen_bf16(simd, &cast_slice(source.bytes)[at..][..dim], &mut into[..dim]),
                    DType::F16 => f16::widen(simd, &cast_slice(source.bytes)[at..][..dim], &mut into[..dim]),
                    _ => source.load(at, &mut into[..dim]),
                }
            }
            key += count;
        }
    }

    /// Asks for some `keys`, which need not exist, or else for their values. Their pages may lie anywhere, which the
    /// processor cannot foresee.
    #[inline(always)]
    pub fn fetch(&self, keys: Range<usize>, are_values: bool) {
        let Operands { p, keys: of_keys, values, .. } = *self.operands;
        let (source, strides, dim) =
            if are_values { (values, p.v, p.value_dim) } else { (of_keys, p.k, p.head_dim) };
        let size = source.dtype.size();
        self.for_places(
            strides,
            keys.start..keys.end.min(self.span.keys as usize),
            #[inline(always)]
            |_, at| {
                let start = source.bytes.as_ptr().wrapping_add(at * size);
                (0..dim as usize * size)
                    .step_by(64)
                    .for_each(|byte| prefetch_later(start.wrapping_add(byte)));
            },
        );
    }

    /// Visits each of `keys` with its number among them and its place. The page table is read once a page.
    #[inline(always)]
    pub fn for_places(&self, strides: [u32; 4], keys: Range<usize>, mut visit: impl FnMut(usize, usize)) {
        let mut at = 0;
        for (i, key) in keys.enumerate() {
            let starts_page = i == 0 || key % PAGE_TOKENS == 0;
            at = if starts_page { self.key_place(strides, key) } else { at + strides[3] as usize };
            visit(i, at);
        }
    }

    #[inline(always)]
    fn key_place(&self, strides: [u32; 4], key: usize) -> usize {
        if self.operands.p.paged == 0 {
            return place(strides, self.span.item, self.kv_head, key as u32);
        }
        let page =
            self.operands.spans.raw(self.span.keys_at.wrapping_add((key / PAGE_TOKENS) as u32) as usize);
        place(strides, page, self.kv_head, (key % PAGE_TOKENS) as u32)
    }

    /// Applies the cap, which only models have.
    #[inline(always)]
    pub fn cap(&self, scores: &mut [f32]) {
        if let Some(cap) = self.score_cap() {
            cap_scores(self.operands.q, cap, scores);
        }
    }

    pub fn score_cap(&self) -> Option<f32> {
        Some(self.operands.p.cap).filter(|&cap| cfg!(feature = "models") && cap != 0.0)
    }

    /// Fills `into` with what the mask adds to a row's scores from key `first` on: minus infinity hides a key.
    pub fn load_mask(&self, mask: Input, row: Row, first: usize, into: &mut [f32]) {
        let p = self.operands.p;
        let start = place(p.mask, self.span.item, row.head, self.span.position + row.query) as u32;
        let start = start.wrapping_add(first as u32 * p.mask_key);
        mask.load_strided(start as usize, p.mask_key as usize, into);
        if !mask.dtype.is_float() {
            for value in into {
                *value = if *value == 0.0 { f32::NEG_INFINITY } else { 0.0 };
            }
        }
    }
}

/// It stays out of line, where it costs the usual loops no registers.
#[inline(never)]
fn cap_scores(like: Input, cap: f32, scores: &mut [f32]) {
    dispatch!(like.level, _ => scores.iter_mut().for_each(|score| *score = cap * tanh(*score / cap)));
}

#[inline(always)]
fn widen_bf16<S: Simd>(simd: S, stored: &[u16], into: &mut [f32]) {
    let (lines, rest) = stored.as_chunks::<32>();
    let (runs, ends) = into.as_chunks_mut::<32>();
    for (line, run) in lines.iter().zip(runs) {
        let (low, high) = u16x32::load_array_ref(simd, line).widen();
        (low << 16).store_slice(cast_slice_mut(&mut run[..16]));
        (high << 16).store_slice(cast_slice_mut(&mut run[16..]));
    }
    if !rest.is_empty() {
        ends.iter_mut().zip(rest).for_each(|(to, &bits)| *to = Direct::widen(bits));
    }
}

/// A score with what a mask adds. A hidden key stays hidden whatever its product was.
#[inline(always)]
pub(super) fn masked(score: f32, bias: f32) -> f32 {
    if bias == f32::NEG_INFINITY { bias } else { score + bias }
}
