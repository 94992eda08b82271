//! Self-attention from a fused QKV projection: RoPE, the KV cache, and then attention.

use super::{OP, Pattern};
use crate::base::{DType, Result};
use crate::kernels::{Attention, Call, PAGE_TOKENS, Rope, SPAN_WORDS};
use crate::tensor::Tensor;

/// The heads of a fused projection, whose rows are `[heads + 2 · kv_heads, head_dim]`. RoPE needs an even
/// `head_dim`. A layer that borrows its keys and values has no `kv_heads`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Heads {
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
}

/// What happens to queries and keys before they meet.
#[derive(Clone, Copy)]
pub(crate) struct Rotation<'a> {
    /// f32 `[rows, rotary]`, from `rope_table`. Only the first `rotary` values of a head turn.
    pub table: &'a Tensor,
    /// The weights `[2 · head_dim]` of RMS norms of each query and each key, which come first, and their epsilon.
    pub norms: Option<(&'a Tensor, f64)>,
}

impl Heads {
    /// The shape of a cache of `pages` pages. One head's keys in a page are neighbours. A head of odd width is padded,
    /// so that no two share a word.
    pub fn cache_shape(self, pages: usize) -> [usize; 5] {
        [pages, 2, self.kv_heads, PAGE_TOKENS, self.head_dim.next_multiple_of(2)]
    }

    /// The queries, keys and values of `[rows, heads + 2 · kv_heads, head_dim]`.
    pub fn split(self, qkv: &Tensor) -> [Tensor; 3] {
        let Self { heads, kv_heads, .. } = self;
        [qkv.narrow(1, 0, heads), qkv.narrow(1, heads, kv_heads), qkv.narrow(1, heads + kv_heads, kv_heads)]
    }

    /// A projection as `[rows, heads + 2 · kv_heads, head_dim]`, after the rotation and with a gradient.
    pub fn turn(self, qkv: &Tensor, rotation: Option<Rotation>) -> Result<Tensor> {
        let Self { heads, kv_heads, head_dim } = self;
        let mut all = qkv.reshape(&[qkv.shape()[0], heads + 2 * kv_heads, head_dim])?;
        let Some(mut rotation) = rotation else { return Ok(all) };
        // The kernel's own norms have no gradient.
        if let Some((weights, eps)) = rotation.norms.take_if(|_| all.records_gradient()) {
            let mut parts = self.split(&all.to(DType::F32)?);
            for (part, first) in parts.iter_mut().zip((0..weights.numel()).step_by(head_dim)) {
                *part = part.rms_norm(&weights.narrow(0, first, head_dim), eps)?;
            }
            all = Tensor::join(&parts, 1)?;
        }
        rotate(&all, self, rotation, false)
    }

    fn rope(self, rows: usize, rotation: Option<Rotation>) -> Rope {
        let rotary = rotation.map_or(0, |rotation| rotation.table.shape()[1]);
        let [rows, heads, kv_heads, head_dim, rotary] =
            [rows, self.heads, self.kv_heads, self.head_dim, rotary].map(|n| n as u32);
        let eps = rotation.and_then(|rotation| rotation.norms).map_or(0.0, |(_, eps)| eps as f32);
        Rope { rows, heads, kv_heads, head_dim, rotary, eps, ..Rope::default() }
    }
}

impl Pattern {
    /// Attends with `q` `[rows, heads, head_dim]` to a cache that already has the rows' keys and values.
    pub fn attend_pages(&self, q: &Tensor, cache: &Tensor, dtype: DType) -> Result<Tensor> {
        self.attend(q, &cache_half(cache, 0), &cache_half(cache, 1), dtype)?.flatten(1)
    }

    /// Adds the rows' keys and values to `cache`, and attends to it. The spans are paged, and there is no gradient.
    pub fn attend_cached(
        &self,
        qkv: &Tensor,
        heads: Heads,
        rotation: Option<Rotation>,
        cache: &Tensor,
    ) -> Result<Tensor> {
        let rows = qkv.shape()[0];
        if heads.head_dim % 2 == 1 {
            let all = qkv.reshape(&[rows, heads.heads + 2 * heads.kv_heads, heads.head_dim])?;
            let padded = all.cat(&[&qkv.device().zeros(&[rows, all.shape()[1], 1])?], 2)?.flatten(1)?;
            let even = Heads { head_dim: heads.head_dim + 1, ..heads };
            let y = self.attend_cached(&padded, even, None, cache)?.reshape(&[
                rows,
                heads.heads,
                even.head_dim,
            ])?;
            return y.narrow(2, 0, heads.head_dim).flatten(1);
        }
        let spans = &self.spans.table;
        let table = rotation.map(|rotation| rotation.table);
        let norms = rotation.and_then(|rotation| rotation.norms).map(|(weights, _)| weights);
        let rope = heads.rope(rows, rotation);
        let q_shape = [rows, heads.heads, heads.head_dim];

        // With one token of each sequence, as in decoding, one kernel does it all.
        if let Some(table) = table.filter(|_| self.mask.is_none() && rows == self.spans.list().len()) {
            let y = Tensor::empty(OP, qkv.home(), &q_shape, qkv.dtype())?;
            let p = self.params(&y, &cache_half(cache, 0), &cache_half(cache, 1));
            let p = Attention { eps: rope.eps, rotary: rope.rotary, ..p };
            self.launch(p, &y, None, |p, y, stats| {
                Tensor::launch(OP, Call::RopeAttention { p, qkv, table, norms, spans, y, stats, cache })
            })?;
            return y.flatten(1);
        }
        let q = Tensor::empty(OP, qkv.home(), &q_shape, qkv.dtype())?;
        let p = Rope { rows_at: self.spans.list().len() as u32 * SPAN_WORDS, ..rope };
        Tensor::launch(
            OP,
            Call::Rope { p, qkv, table, norms, spans: Some(spans), y: &q, cache: Some(cache) },
        )?;
        self.attend_pages(&q, cache, qkv.dtype())
    }
}

/// The keys (0) or the values (1) of a cache, as a view `[pages, PAGE_TOKENS, kv_heads, head_dim]`.
fn cache_half(cache: &Tensor, half: usize) -> Tensor {
    let mut layout = cache.layout().narrowed(1, half, 1).permuted(&[0, 3, 2, 4, 1]);
    layout.shape.pop();
    layout.strides.pop();
    cache.view(layout)
}

/// Turns the queries and keys of `[rows, heads + 2 · kv_heads, head_dim]`, in f32. The gradient is the turn back.
fn rotate(qkv: &Tensor, heads: Heads, rotation: Rotation, backwards: bool) -> Result<Tensor> {
    let y = Tensor::empty(OP, qkv.home(), qkv.shape(), DType::F32)?;
    let call = Call::Rope {
        p: Rope { backwards: backwards.into(), ..heads.rope(qkv.shape()[0], Some(rotation)) },
        qkv: &qkv.compact(OP)?,
        table: Some(rotation.table),
        norms: rotation.norms.map(|(weights, _)| weights),
        spans: None,
        y: &y,
        cache: None,
    };
    Tensor::launch(OP, call)?;
    let table = rotation.table.clone();
    Ok(y.with_rule(qkv, move |g| rotate(g, heads, Rotation { table: &table, norms: None }, !backwards)))
}
