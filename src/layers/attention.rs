//! Attention over whole texts, with gradients: training's counterpart of the KV cache.

use std::sync::Arc;

use crate::base::{DType, Result};
use crate::ops::Heads;
use crate::tensor::Tensor;

/// Queries taken at a time. Scores exist for one block only, and the backward pass computes them again.
const QUERY_BLOCK: usize = 64;
/// Added to a hidden key's score. A GPU cannot be trusted with minus infinity.
const HIDDEN: f64 = -1e30;

/// How the tokens of texts that lie end to end, without padding, attend within their own.
pub(crate) struct TextAttention {
    heads: Heads,
    /// Cosines, sines and negated sines, each [tokens, 1, head_dim / 2]: for queries, with the scores' scale in
    /// them, and for keys.
    turns: [[Tensor; 3]; 2],
    /// The first key that each token sees, on the host and as u32 [tokens, 1, 1]. It never falls.
    first_keys: (Vec<u32>, Tensor),
}

/// `count` queries from `first` on, and the keys that any of them sees: those from `from` to the last query.
#[derive(Clone, Copy)]
struct Block {
    first: usize,
    count: usize,
    from: usize,
}

impl Block {
    /// Its rows of `x` [tokens, kv_heads, group, width], as [kv_heads, count · group, width]. The heads that share
    /// a key are then rows of one product.
    fn queries(self, x: &Tensor) -> Result<Tensor> {
        let (shape, rows) = (x.shape(), x.narrow(0, self.first, self.count));
        rows.transpose(0, 1)?.reshape(&[shape[1], self.count * shape[2], shape[3]])
    }

    /// The inverse of `queries`.
    fn by_token(self, x: &Tensor) -> Result<Tensor> {
        let shape = x.shape();
        x.reshape(&[shape[0], self.count, shape[1] / self.count, shape[2]])?.transpose(0, 1)
    }

    /// Its rows of `x` [tokens, kv_heads, head_dim], as [kv_heads, seen, head_dim].
    fn keys(self, x: &Tensor) -> Result<Tensor> {
        x.narrow(0, self.from, self.first + self.count - self.from).transpose(0, 1)
    }
}

impl TextAttention {
    /// `positions` has each token's place in its text, and `table` [tokens, head_dim] their cosines and sines.
    pub fn new(heads: Heads, positions: &[u32], table: &Tensor) -> Result<Arc<Self>> {
        let reach = heads.window.map_or(u32::MAX, |window| window as u32 - 1);
        let first: Vec<_> =
            (0..).zip(positions).map(|(token, position)| token - reach.min(*position)).collect();
        let on_device = table.home().indices(&first, &[first.len(), 1, 1])?;
        let (table, half) = (table.unsqueeze(1)?, heads.head_dim / 2);
        let turn = |scale: f64| {
            let (cos, sin) = (table.narrow(2, 0, half), table.narrow(2, half, half));
            Result::<_>::Ok([cos.mul(scale)?, sin.mul(scale)?, sin.mul(-scale)?])
        };
        Ok(Arc::new(Self { heads, turns: [turn(heads.scale)?, turn(1.0)?], first_keys: (first, on_device) }))
    }

    /// As [`LayerCache::attend`](crate::ops::LayerCache::attend), for all the tokens at once.
    pub fn attend(self: &Arc<Self>, qkv: &Tensor, norms: Option<&Tensor>) -> Result<Tensor> {
        let (Heads { heads, kv_heads, head_dim, eps, .. }, tokens) = (self.heads, qkv.shape()[0]);
        let split = |all: &Tensor| {
            [(0, heads), (heads, kv_heads), (heads + kv_heads, kv_heads)]
                .map(|(at, len)| all.narrow(1, at, len))
        };
        let mut all = qkv.to(DType::F32)?.reshape(&[tokens, heads + 2 * kv_heads, head_dim])?;
        if let Some(norms) = norms {
            let ([q, k, v], norm) = (split(&all), |i: usize| norms.narrow(0, i * head_dim, head_dim));
            all = q.rms_norm(&norm(0), eps)?.cat(&[&k.rms_norm(&norm(1), eps)?, &v], 1)?;
        }
        let ([q, k, v], [for_q, for_k]) = (split(&all.detach()), &self.turns);
        let q = q.rope(&for_q[0], &for_q[1])?.reshape(&[tokens, kv_heads, heads / kv_heads, head_dim])?;
        let (k, v) = (k.rope(&for_k[0], &for_k[1])?, v.contiguous()?);

        let mut parts = Vec::new();
        for block in self.blocks() {
            let weights = self.weights(block, &block.queries(&q)?, &k)?;
            parts.push(block.by_token(&weights.matmul(&block.keys(&v)?)?)?);
        }
        let y = Tensor::join(&parts, 0)?.contiguous()?;
        let (this, kept) = (self.clone(), [q, k, v, y.clone()]);
        y.with_rule(&all, move |g| this.backward(&kept, g)).flatten(1)?.to(qkv.dtype())
    }

    /// The gradient of the stacked queries, keys and values before RoPE, if `g` is that of the result `y`.
    fn backward(&self, [q, k, v, y]: &[Tensor; 4], g: &Tensor) -> Result<Tensor> {
        let (Heads { heads, kv_heads, head_dim, .. }, tokens) = (self.heads, q.shape()[0]);
        let zeros = |rows: usize| q.device().zeros(&[rows, 2 * kv_heads, head_dim]);
        // Softmax's gradient needs each query's Σ weight · its gradient, which is also this.
        let centers = g.mul(y)?.sum(-1)?.unsqueeze(-1)?;
        let (mut of_q, mut of_kv) = (Vec::new(), zeros(tokens)?);
        for block in self.blocks() {
            let (queries, g) = (block.queries(q)?, block.queries(g)?);
            let weights = self.weights(block, &queries, k)?;
            let of_weights = g.matmul(&block.keys(v)?.transpose(1, 2)?)?;
            let of_scores = of_weights.sub(block.queries(&centers)?)?.mul(&weights)?;
            of_q.push(block.by_token(&of_scores.matmul(&block.keys(k)?)?)?);

            let (of_k, of_v) =
                (of_scores.transpose(1, 2)?.matmul(&queries)?, weights.transpose(1, 2)?.matmul(&g)?);
            let (seen, later) =
                (of_k.cat(&[&of_v], 0)?.transpose(0, 1)?, zeros(tokens - block.first - block.count)?);
            of_kv = of_kv.add(zeros(block.from)?.cat(&[&seen, &later], 0)?)?;
        }
        // RoPE's gradient is the turn back.
        let [for_q, for_k] = &self.turns;
        let of_q = Tensor::join(&of_q, 0)?.reshape(&[tokens, heads, head_dim])?.rope(&for_q[0], &for_q[2])?;
        let of_k = of_kv.narrow(1, 0, kv_heads).rope(&for_k[0], &for_k[2])?;
        of_q.cat(&[&of_k, &of_kv.narrow(1, kv_heads, kv_heads)], 1)
    }

    fn blocks(&self) -> impl Iterator<Item = Block> {
        let firsts = self.first_keys.0.chunks(QUERY_BLOCK).zip((0..).step_by(QUERY_BLOCK));
        firsts.map(|(keys, first)| Block { first, count: keys.len(), from: keys[0] as usize })
    }

    /// How much each of a block's `queries` takes of each key that the block sees, as [kv_heads, count · group, seen].
    fn weights(
        &self,
        block @ Block { first, count, from }: Block,
        queries: &Tensor,
        k: &Tensor,
    ) -> Result<Tensor> {
        let places = k.home().with_dtype(DType::U32).arange(from as f64, (first + count) as f64, 1.0)?;
        let own = places.narrow(0, first - from, count).reshape(&[count, 1, 1])?;
        let reached = places.ge(self.first_keys.1.narrow(0, first, count))?;
        let hidden = places.gt(own)?.where_(&reached, 1)?.to(DType::F32)?.mul(HIDDEN)?;
        let scores = queries.matmul(&block.keys(k)?.transpose(1, 2)?)?;
        let (shape, group) = (scores.shape(), self.heads.heads / self.heads.kv_heads);
        scores.reshape(&[shape[0], count, group, shape[2]])?.add(hidden)?.softmax(-1)?.reshape(shape)
    }
}
