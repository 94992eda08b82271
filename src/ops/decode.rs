//! The fused ops of text generation: attention over a KV cache, and picking tokens. They record no gradient.

use super::reduce::Reduction;
use crate::device::Lifetime;
use crate::kernels::{Attention, Kernel, MAX_TOP_K, MAX_TOP_K_LEN, ReduceOp, Rope, TopK};
use crate::{DType, Device, Result, Tensor};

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
        let (rope, p) = {
            let [tokens, heads, kv_heads, head_dim, position, capacity, first_key, splits, span] =
                [tokens, heads, kv_heads, head_dim, position, capacity, first_key, splits, span]
                    .map(|n| n as u32);
            let (window, scale) = (window.map_or(i32::MAX as u32, |window| window as u32), scale as f32);
            (
                Rope { tokens, heads, kv_heads, head_dim, position, capacity, eps: eps as f32 },
                Attention {
                    queries: tokens,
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
                },
            )
        };

        let (q, cache) = (result()?, [Some(&self.keys), Some(&self.values)]);
        q.compute(OP, Kernel::Rope(rope), &[Some(qkv), Some(table), norms], &cache)?;
        let (y, inputs) = (result()?, [Some(&q), cache[0], cache[1]]);
        if splits == 1 {
            return y.compute(OP, Kernel::Attention(p), &inputs, &[]).map(|()| y);
        }
        let partial = Tensor::empty(OP, device, &[splits, tokens, heads, head_dim], DType::F32)?;
        let stats = Tensor::empty(OP, device, &[splits, tokens, heads, 2], DType::F32)?;
        partial.compute(OP, Kernel::Attention(p), &inputs, &[Some(&stats)])?;
        y.compute(OP, Kernel::AttentionMerge(p), &[Some(&partial), Some(&stats)], &[]).map(|()| y)
    }
}

impl Tensor {
    /// The `k` largest of these contiguous values with their indices, largest first, in one readback.
    /// NaN counts as largest, and of equal values the earlier wins.
    pub(crate) async fn top_k(&self, k: usize) -> Result<Vec<(u32, f32)>> {
        const OP: &str = "top_k";
        let (len, k) = (self.numel(), k.min(self.numel()));
        if k > MAX_TOP_K || (k > 1 && len > MAX_TOP_K_LEN) {
            let mut all: Vec<_> = (0..).zip(self.to_vec().await?).collect();
            all.sort_by_key(|&(_, value)| std::cmp::Reverse(crate::dtype::ordered(value)));
            all.truncate(k);
            return Ok(all);
        }
        let (values, indices) = if k == 1 {
            let (value, index) = Reduction::new(OP, ReduceOp::Max, None).run(self, true)?;
            (value, index.expect("it was asked for"))
        } else {
            let [values, indices] =
                [DType::F32, DType::U32].map(|dtype| Self::empty(OP, self.home(), &[k], dtype));
            let (values, indices, p) = (values?, indices?, TopK { len: len as u32, k: k as u32 });
            values.compute(OP, Kernel::TopK(p), &[Some(self)], &[Some(&indices)])?;
            (values, indices)
        };
        let both: Vec<u32> = indices.cat(&[&values.reinterpreted(DType::U32)], -1)?.to_bits().await?;
        Ok((0..k).map(|rank| (both[rank], f32::from_bits(both[k + rank]))).collect())
    }
}
