//! The fused ops of text generation: attention over a KV cache, and picking tokens. They record no gradient.

use super::reduce::Reduction;
use crate::device::Lifetime;
use crate::kernels::{Attention, Kernel, MAX_TOP_K, MAX_TOP_K_LEN, ReduceOp, Rope, TopK};
use crate::{DType, Device, Result, Tensor};

/// One layer's keys and values, each [capacity, kv_heads, head_dim].
pub(crate) struct LayerCache {
    keys: Tensor,
    values: Tensor,
}

impl LayerCache {
    pub fn new(device: &Device, shape: [usize; 3]) -> Result<Self> {
        let half = || Tensor::allocate("KV cache", device, &shape, device.dtype(), Lifetime::Resident);
        Ok(Self { keys: half()?, values: half()? })
    }

    /// Causal attention for the tokens from `position` on, which must fit in the cache.
    ///
    /// `qkv` is [tokens, (heads + 2 kv_heads) · head_dim]. Its queries and keys are rotated by `table`, from
    /// `rope_table`, and its keys and values join the cache. The result is [tokens, heads · head_dim].
    pub fn attend(&mut self, qkv: &Tensor, table: &Tensor, position: usize, scale: f32) -> Result<Tensor> {
        const OP: &str = "attention";
        let (device, tokens) = (qkv.home(), qkv.shape()[0]);
        let [capacity, kv_heads, head_dim] = [0, 1, 2].map(|axis| self.keys.shape()[axis]);
        assert!(position + tokens <= capacity, "callers check the context");
        let heads = qkv.shape()[1] / head_dim - 2 * kv_heads;
        let result = || Tensor::empty(OP, device, &[tokens, heads * head_dim], qkv.dtype());
        let span = if tokens == 1 { device.tuning().decode_span } else { device.tuning().prompt_span };
        let splits = (position + tokens).div_ceil(span);
        let p = {
            let [queries, heads, kv_heads, head_dim, position, splits, span] =
                [tokens, heads, kv_heads, head_dim, position, splits, span].map(|n| n as u32);
            Attention { queries, heads, kv_heads, head_dim, position, splits, span, scale }
        };

        let q = result()?;
        let rope = Rope {
            tokens: p.queries,
            heads: p.heads,
            kv_heads: p.kv_heads,
            head_dim: p.head_dim,
            position: p.position,
        };
        q.compute(
            OP,
            Kernel::Rope(rope),
            &[Some(qkv), Some(table)],
            &[Some(&self.keys), Some(&self.values)],
        )?;
        let (y, inputs) = (result()?, [Some(&q), Some(&self.keys), Some(&self.values)]);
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
