//! Attention over a KV cache. It records no gradient.

use crate::base::{DType, Result};
use crate::device::{Device, Lifetime};
use crate::kernels::{Attention, Call};
use crate::tensor::Tensor;

/// How one layer attends, whether over a cache or over a whole text.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Heads {
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    /// How many keys a query sees, its own included.
    pub window: Option<usize>,
    pub scale: f64,
    /// Of the queries' and keys' norms, if there are any.
    pub eps: f64,
}

/// One layer's keys and values, each a ring of [capacity, kv_heads, head_dim].
pub(crate) struct LayerCache {
    heads: Heads,
    keys: Tensor,
    values: Tensor,
}

impl LayerCache {
    pub fn new(device: &Device, heads: Heads, capacity: usize) -> Result<Self> {
        let shape = [capacity, heads.kv_heads, heads.head_dim];
        let half = || Tensor::allocate("KV cache", device, &shape, device.dtype(), Lifetime::Resident);
        Ok(Self { heads, keys: half()?, values: half()? })
    }

    /// Moves to a ring of `capacity`, if that is larger. The old one may not have wrapped around.
    pub fn grow(&mut self, capacity: usize) -> Result<()> {
        if capacity > self.keys.shape()[0] {
            let grown = Self::new(&self.keys.device(), self.heads, capacity)?;
            grown.keys.paste("KV cache", &self.keys, 0, 0)?;
            grown.values.paste("KV cache", &self.values, 0, 0)?;
            *self = grown;
        }
        Ok(())
    }

    /// Whether, after `written` tokens, the ring still holds all that a token at `position` sees.
    pub fn reaches(&self, position: usize, written: usize) -> bool {
        written - self.first_key(position) <= self.keys.shape()[0]
    }

    fn first_key(&self, position: usize) -> usize {
        self.heads.window.map_or(0, |window| (position + 1).saturating_sub(window))
    }

    /// Causal attention for the tokens from `position` on, as [tokens, heads · head_dim].
    ///
    /// `qkv` is [tokens, (heads + 2 kv_heads) · head_dim]. Its queries and keys are normalised by `norms`
    /// [2, head_dim] and rotated by `table`, from `rope_table`; its keys and values then join the cache.
    pub fn attend(
        &mut self,
        qkv: &Tensor,
        table: &Tensor,
        norms: Option<&Tensor>,
        position: usize,
    ) -> Result<Tensor> {
        const OP: &str = "attention";
        let (device, tokens) = (qkv.home(), qkv.shape()[0]);
        assert!(self.reaches(position, position + tokens), "callers check the context");
        let Heads { heads, kv_heads, head_dim, window, scale, eps } = self.heads;
        let result = || Tensor::empty(OP, device, &[tokens, heads * head_dim], qkv.dtype());
        let span = if tokens == 1 { device.tuning().decode_span } else { device.tuning().prompt_span };
        let (first_key, capacity) = (self.first_key(position), self.keys.shape()[0]);
        let splits = (position + tokens - first_key).div_ceil(span);
        let p = {
            let [queries, heads, kv_heads, head_dim, position, capacity, first_key, splits, span] =
                [tokens, heads, kv_heads, head_dim, position, capacity, first_key, splits, span]
                    .map(|n| n as u32);
            let window = window.map_or(i32::MAX as u32, |window| window as u32);
            let (scale, eps) = (scale as f32, eps as f32);
            Attention {
                queries,
                heads,
                kv_heads,
                head_dim,
                position,
                capacity,
                window,
                first_key,
                splits,
                span,
                scale,
                eps,
            }
        };

        let Self { keys, values, .. } = &*self;
        let attend = |y: &Tensor, stats: Option<&Tensor>| {
            if tokens == 1 {
                return Tensor::launch(
                    OP,
                    Call::RopeAttention { p, qkv, table, norms, y, stats, keys, values },
                );
            }
            let q = result()?;
            Tensor::launch(OP, Call::Rope { p: p.rope(), qkv, table, norms, q: &q, keys, values })?;
            Tensor::launch(OP, Call::Attention { p, q: &q, keys, values, y, stats })
        };
        let y = result()?;
        if splits == 1 {
            return attend(&y, None).map(|()| y);
        }
        // Room for a full cache, so that decoding finds the same buffers as its context grows.
        let room = if tokens == 1 { capacity.div_ceil(span) } else { splits };
        let partial = Tensor::empty(OP, device, &[room, tokens, heads, head_dim], DType::F32)?;
        let stats = Tensor::empty(OP, device, &[room, tokens, heads, 2], DType::F32)?;
        attend(&partial, Some(&stats))?;
        Tensor::launch(OP, Call::AttentionMerge { p, partial: &partial, stats: &stats, y: &y })?;
        Ok(y)
    }
}
