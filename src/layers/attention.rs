//! The self-attention block.

use std::sync::Arc;

use super::{LayerState, Linear, Norm, Output, Pass};
use crate::base::Result;
use crate::ops::{Heads, Mask, Pattern, Rotation, Window};
use crate::tensor::Tensor;

/// How attention learns where the rows of one batch stand. All layers share it.
#[derive(Clone, Default)]
pub(crate) struct Positions {
    /// Tables of angles, of which a layer may take one.
    pub tables: Vec<Tensor>,
    /// A bias for each distance from a query to a key.
    pub bias: Option<Mask>,
}

/// RMS norms of each head's query and key.
#[derive(Clone)]
pub(crate) struct HeadNorms {
    /// The names of the weights in the checkpoint, and their lengths. Borrowed keys have none.
    pub parts: Arc<[(String, usize)]>,
    /// The weights, joined.
    pub weight: Tensor,
    pub eps: f64,
}

/// Where a layer's keys and values come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Keys {
    #[default]
    Own,
    /// Its own, which later layers use too.
    Lent,
    /// Those of the mixer with this number.
    Borrowed(usize),
}

/// output(attention(q, k, v)), joined to x, where [q, k, v] = qkv(norm(x)).
#[derive(Clone)]
pub(crate) struct SelfAttention {
    pub norm: Option<Norm>,
    pub qkv: Linear,
    /// With borrowed keys, it has no `kv_heads`.
    pub heads: Heads,
    pub head_norms: Option<HeadNorms>,
    /// Which of the rotary tables it takes.
    pub rope: Option<usize>,
    pub window: Window,
    pub scale: f64,
    pub cap: Option<f64>,
    pub keys: Keys,
    /// Whether each head's query is followed by as many logits, whose sigmoids multiply its result.
    pub gated: bool,
    /// The epsilon of an RMS norm of each value, which has no weight. If `qkv` gives no values, they are the keys as
    /// it gives them.
    pub value_eps: Option<f64>,
    pub output: Output,
}

impl SelfAttention {
    pub(super) fn state(&self) -> LayerState {
        match self.keys {
            Keys::Borrowed(_) => LayerState::Nothing,
            _ => LayerState::Paged { heads: self.heads, window: self.window.behind.map(|behind| behind + 1) },
        }
    }

    /// `mixer` is its number in the cache.
    pub(super) fn forward(&self, x: &Tensor, mixer: usize, pass: &mut Pass) -> Result<Tensor> {
        let projected = pass.probe.seen(self.qkv.after(self.norm.as_ref(), x)?)?;
        let (qkv, gates) = self.without_gates(projected)?;
        let mut attended = self.attend(&self.with_normed_values(qkv)?, mixer, pass)?;
        if let Some(gates) = gates {
            attended = attended.reshape(gates.shape())?.mul(gates.sigmoid()?)?.flatten(1)?;
        }
        self.output.add_to(x, &attended, pass.probe)
    }

    fn without_gates(&self, projected: Tensor) -> Result<(Tensor, Option<Tensor>)> {
        if !self.gated {
            return Ok((projected, None));
        }
        let Heads { heads, kv_heads, head_dim } = self.heads;
        let pairs = projected.reshape(&[projected.shape()[0], heads + kv_heads, 2, head_dim])?;
        let [queries, gates] = [0, 1].map(|half| pairs.narrow(1, 0, heads).narrow(2, half, 1));
        let all = pairs.reshape(&[pairs.shape()[0], 2 * (heads + kv_heads), 1, head_dim])?;
        let qkv = queries.cat(&[&all.narrow(1, 2 * heads, 2 * kv_heads)], 1)?;
        Ok((qkv.flatten(1)?, Some(gates)))
    }

    fn with_normed_values(&self, qkv: Tensor) -> Result<Tensor> {
        let Heads { heads, kv_heads, head_dim } = self.heads;
        let Some(eps) = self.value_eps.filter(|_| kv_heads > 0) else { return Ok(qkv) };
        let all = qkv.reshape(&[qkv.shape()[0], qkv.shape()[1] / head_dim, head_dim])?;
        let values = all.narrow(1, all.shape()[1] - kv_heads, kv_heads);
        let values = values.rms_norm(&qkv.device().ones(&[head_dim])?, eps)?;
        all.narrow(1, 0, heads + kv_heads).cat(&[&values], 1)?.flatten(1)
    }

    /// `[rows, heads · head_dim]`
    fn attend(&self, qkv: &Tensor, mixer: usize, pass: &mut Pass) -> Result<Tensor> {
        let Pass { batch, positions, cache, lent, .. } = pass;
        let norms = self.head_norms.as_ref().map(|norms| (&norms.weight, norms.eps));
        let rotation = self.rope.map(|rope| Rotation { table: &positions.tables[rope], norms });
        let owner = if let Keys::Borrowed(lender) = self.keys { lender } else { mixer };
        let pages = cache.map(|cache| cache.memory_of(owner));
        let spans = batch.spans[pages.map_or(0, |(_, pool)| pool)].clone();
        let mask = positions.bias.clone();
        let pattern = Pattern { spans, window: self.window, scale: self.scale, cap: self.cap, mask };
        if let Some((pages, _)) = pages {
            return match owner == mixer {
                true => pattern.attend_cached(qkv, self.heads, rotation, pages),
                false => pattern.attend_pages(&self.heads.turn(qkv, rotation)?, pages, qkv.dtype()),
            };
        }
        let all = self.heads.turn(qkv, rotation)?;
        if self.keys == Keys::Lent {
            lent.insert(mixer, all.clone());
        }
        let [q, ..] = self.heads.split(&all);
        let of_owner = lent.get(&owner).unwrap_or(&all);
        let kv_heads = (of_owner.shape()[1] - self.heads.heads) / 2;
        let [_, keys, values] = Heads { kv_heads, ..self.heads }.split(of_owner);
        pattern.attend(&q, &keys, &values, qkv.dtype())?.flatten(1)
    }

    /// See [`Layer::kept_values`](super::Layer::kept_values).
    pub(super) fn kept_values(&self) -> usize {
        let copies = 1 + usize::from(self.head_norms.is_some()) + usize::from(self.value_eps.is_some());
        copies * self.qkv.rows() + self.output.kept_values()
    }
}
