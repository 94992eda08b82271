//! The attention blocks.

use std::sync::Arc;

use super::{Batch, Cache, LayerState, Linear, Output, Probe, RmsNorm, SequenceId};
use crate::base::Result;
use crate::ops::{Heads, Mask, Pattern, Rotation, Window};
use crate::tensor::Tensor;

/// How attention learns where the rows of one batch stand. All layers share it.
#[derive(Clone)]
pub(crate) enum Positions {
    /// Tables of angles `[rows, head_dim]`, of which each layer takes one.
    Rotary(Vec<Tensor>),
    /// A bias for each distance from a query to a key.
    Relative(Mask),
}

/// RMS norms of each head's query and key.
#[derive(Clone)]
pub(crate) struct HeadNorms {
    /// The names of the two weights in the checkpoint, and their lengths.
    pub parts: Arc<[(String, usize)]>,
    /// Both weights, joined.
    pub weight: Tensor,
    pub eps: f64,
}

/// x + output(attention(q, k, v)), where [q, k, v] = qkv(norm(x)).
#[derive(Clone)]
pub(crate) struct SelfAttention {
    pub norm: RmsNorm,
    pub qkv: Linear,
    pub heads: Heads,
    pub head_norms: Option<HeadNorms>,
    /// Which of the rotary tables it takes.
    pub rope: usize,
    pub window: Window,
    pub scale: f64,
    pub output: Output,
}

impl SelfAttention {
    pub(super) fn state(&self) -> LayerState {
        LayerState::Paged { heads: self.heads, window: self.window.behind.map(|behind| behind + 1) }
    }

    /// `cache` comes with this mixer's number in it. Without one, the batch has whole texts.
    pub(super) fn forward(
        &self,
        x: &Tensor,
        batch: &Batch,
        positions: &Positions,
        cache: Option<(&Cache, usize)>,
        probe: &mut Probe,
    ) -> Result<Tensor> {
        let qkv = self.qkv.forward(x, self.norm.fused())?;
        probe.see(&qkv)?;
        let norms = self.head_norms.as_ref().map(|norms| (&norms.weight, norms.eps));
        let (rotation, mask) = match positions {
            Positions::Rotary(tables) => (Some(Rotation { table: &tables[self.rope], norms }), None),
            Positions::Relative(bias) => (None, Some(bias.clone())),
        };
        let pages = cache.map(|(cache, mixer)| cache.pages(mixer));
        let spans = batch.spans[pages.map_or(0, |(_, pool)| pool)].clone();
        let pattern = Pattern { spans, window: self.window, scale: self.scale, mask };
        let attended = match pages {
            Some((pages, _)) => pattern.attend_cached(&qkv, self.heads, rotation, pages)?,
            None => pattern.attend_within(&qkv, self.heads, rotation)?,
        };
        self.output.add_to(x, &attended, probe)
    }
}

/// x + output(attention(query(norm(x)), k, v)), where [k, v] = key_value(what an encoder has read).
#[derive(Clone)]
pub(crate) struct CrossAttention {
    pub norm: RmsNorm,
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
        norm: &RmsNorm,
        (cache, mixer): (&mut Cache, usize),
        sequence: SequenceId,
    ) -> Result<()> {
        let both = self.key_value.forward_as(encoded, norm.fused(), cache.dtype())?;
        let shape = [encoded.shape()[0], 2 * self.heads.kv_heads, self.heads.head_dim];
        cache.set_own(sequence, mixer, both.reshape(&shape)?);
        Ok(())
    }

    pub(super) fn forward(
        &self,
        x: &Tensor,
        batch: &Batch,
        (cache, mixer): (&Cache, usize),
        probe: &mut Probe,
    ) -> Result<Tensor> {
        let Heads { heads, kv_heads, head_dim } = self.heads;
        let queries = self.query.forward(x, self.norm.fused())?.reshape(&[x.shape()[0], heads, head_dim])?;
        probe.see(&queries)?;
        let mut parts = Vec::new();
        let mut first_row = 0;
        for run in &batch.runs {
            let remembered = run.sequence.and_then(|sequence| cache.own(sequence, mixer));
            let (both, spans) = remembered.zip(run.source.clone()).expect("the encoder runs first");
            let q = queries.narrow(0, first_row, run.positions.len());
            let pattern = Pattern { spans, window: Window::ALL, scale: self.scale, mask: None };
            let [keys, values] = [0, kv_heads].map(|first| both.narrow(1, first, kv_heads));
            parts.push(pattern.attend(&q, &keys, &values, x.dtype())?);
            first_row += run.positions.len();
        }
        self.output.add_to(x, &Tensor::join(&parts, 0)?.flatten(1)?, probe)
    }
}
