//! Self-attention from a fused QKV projection: RoPE, the KV cache, and then attention.

use super::{OP, Pattern};
use crate::base::layout::Layout;
use crate::base::{DType, Result};
use crate::kernels::{Call, PAGE_TOKENS, Rope, SPAN_WORDS};
use crate::tensor::Tensor;

/// The heads of a fused projection, whose rows are `[heads + 2 · kv_heads, head_dim]`. RoPE needs an even
/// `head_dim`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Heads {
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
}

/// What happens to queries and keys before they meet.
#[derive(Clone, Copy)]
pub(crate) struct Rotation<'a> {
    /// f32 `[rows, head_dim]`, from `rope_table`.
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
    fn split(self, qkv: &Tensor) -> [Tensor; 3] {
        let Self { heads, kv_heads, .. } = self;
        [qkv.narrow(1, 0, heads), qkv.narrow(1, heads, kv_heads), qkv.narrow(1, heads + kv_heads, kv_heads)]
    }

    fn rope(self, rows: usize) -> Rope {
        let [rows, heads, kv_heads, head_dim] =
            [rows, self.heads, self.kv_heads, self.head_dim].map(|n| n as u32);
        Rope { rows, heads, kv_heads, head_dim, ..Rope::default() }
    }
}

impl Pattern {
    /// Self-attention within whole texts, as `[rows, heads · head_dim]`, with a gradient.
    pub fn attend_within(&self, qkv: &Tensor, heads: Heads, rotation: Option<Rotation>) -> Result<Tensor> {
        let Heads { head_dim, .. } = heads;
        let mut all = qkv.reshape(&[qkv.shape()[0], heads.heads + 2 * heads.kv_heads, head_dim])?;
        if let Some(Rotation { table, norms }) = rotation {
            all = all.to(DType::F32)?;
            if let Some((weights, eps)) = norms {
                let [q, keys, values] = heads.split(&all);
                let q = q.rms_norm(&weights.narrow(0, 0, head_dim), eps)?;
                let keys = keys.rms_norm(&weights.narrow(0, head_dim, head_dim), eps)?;
                all = q.cat(&[&keys, &values], 1)?;
            }
            all = rotate(&all, heads, table, false)?;
        }
        let [q, keys, values] = heads.split(&all);
        self.attend(&q, &keys, &values, qkv.dtype())?.flatten(1)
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
        let (norms, eps) = rotation.and_then(|rotation| rotation.norms).unzip();
        let eps = eps.unwrap_or_default() as f32;
        let [keys, values] = [0, 1].map(|half| cache_half(cache, half));
        let q_shape = [rows, heads.heads, heads.head_dim];
        let y_shape = Layout::contiguous(&[rows, heads.heads * heads.head_dim]);

        // With one token of each sequence, as in decoding, one kernel does it all.
        if let Some(table) = table.filter(|_| self.mask.is_none() && rows == self.spans.list().len()) {
            let y = Tensor::empty(OP, qkv.home(), &q_shape, qkv.dtype())?;
            let mut p = self.params(&y, &keys, &values);
            p.eps = eps;
            self.launch(p, &y, None, |p, y, stats| {
                Tensor::launch(OP, Call::RopeAttention { p, qkv, table, norms, spans, y, stats, cache })
            })?;
            return Ok(y.view(y_shape));
        }
        let q = Tensor::empty(OP, qkv.home(), &q_shape, qkv.dtype())?;
        let p = Rope { eps, rows_at: self.spans.list().len() as u32 * SPAN_WORDS, ..heads.rope(rows) };
        Tensor::launch(
            OP,
            Call::Rope { p, qkv, table, norms, spans: Some(spans), y: &q, cache: Some(cache) },
        )?;
        Ok(self.attend(&q, &keys, &values, qkv.dtype())?.view(y_shape))
    }
}

/// The keys (0) or the values (1) of a cache, as a view `[pages, PAGE_TOKENS, kv_heads, head_dim]`.
fn cache_half(cache: &Tensor, half: usize) -> Tensor {
    let mut layout = cache.layout().narrowed(1, half, 1).permuted(&[0, 3, 2, 4, 1]);
    layout.shape.pop();
    layout.strides.pop();
    cache.view(layout)
}

/// Turns the queries and keys of f32 `[rows, heads + 2 · kv_heads, head_dim]`. The gradient is the turn back.
fn rotate(qkv: &Tensor, heads: Heads, table: &Tensor, backwards: bool) -> Result<Tensor> {
    let y = Tensor::empty(OP, qkv.home(), qkv.shape(), DType::F32)?;
    let p = Rope { backwards: backwards.into(), ..heads.rope(qkv.shape()[0]) };
    let call = Call::Rope {
        p,
        qkv: &qkv.compact(OP)?,
        table: Some(table),
        norms: None,
        spans: None,
        y: &y,
        cache: None,
    };
    Tensor::launch(OP, call)?;
    let table = table.clone();
    Ok(y.with_rule(qkv, move |g| rotate(g, heads, &table, !backwards)))
}
