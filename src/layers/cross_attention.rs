//! The block through which a decoder attends to what an encoder has read.

use super::{Cache, Linear, Norm, Output, Pass, SequenceId};
use crate::base::Result;
use crate::ops::{Fusion, Heads, Pattern, Window};
use crate::tensor::Tensor;

/// x + output(attention(query(norm(x)), k, v)), where [k, v] = key_value(what an encoder has read).
#[derive(Clone)]
pub(crate) struct CrossAttention {
    pub norm: Norm,
    pub query: Linear,
    pub key_value: Linear,
    pub heads: Heads,
    pub scale: f64,
    pub output: Output,
}

impl CrossAttention {
    /// Keeps the keys and values of an encoder's last hidden states, which `norm` has yet to be applied to.
    pub(super) fn remember(
        &self,
        encoded: &Tensor,
        norm: Option<&Norm>,
        (cache, mixer): (&mut Cache, usize),
        sequence: SequenceId,
    ) -> Result<()> {
        let both = self.key_value.forward_normed(encoded, norm, Fusion::default(), cache.dtype())?;
        let shape = [encoded.shape()[0], 2 * self.heads.kv_heads, self.heads.head_dim];
        cache.set_own(sequence, mixer, both.reshape(&shape)?);
        Ok(())
    }

    /// `mixer` is its number in the cache.
    pub(super) fn forward(&self, x: &Tensor, mixer: usize, pass: &mut Pass) -> Result<Tensor> {
        let Pass { batch, cache, probe, .. } = pass;
        let cache = cache.expect("an encoder's result is in a cache");
        let Heads { heads, kv_heads, head_dim } = self.heads;
        let queries = self.query.after(Some(&self.norm), x)?.reshape(&[x.shape()[0], heads, head_dim])?;
        probe.see(&queries)?;
        let mut parts = Vec::new();
        let mut first_row = 0;
        for run in &batch.runs {
            let remembered = run.sequence.and_then(|sequence| cache.own(sequence, mixer));
            let (both, spans) = remembered.zip(run.source.clone()).expect("the encoder runs first");
            let q = queries.narrow(0, first_row, run.positions.len());
            let pattern = Pattern { spans, window: Window::ALL, scale: self.scale, cap: None, mask: None };
            let [keys, values] = [0, kv_heads].map(|first| both.narrow(1, first, kv_heads));
            parts.push(pattern.attend(&q, &keys, &values, x.dtype())?);
            first_row += run.positions.len();
        }
        self.output.add_to(x, &Tensor::join(&parts, 0)?.flatten(1)?, probe)
    }
}
