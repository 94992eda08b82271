//! The decoder's loss on whole texts, through the same layers that generate.

use std::sync::Arc;

use super::{Decoder, Layer, LayerSpec};
use crate::base::{DType, Result};
use crate::layers::TextAttention;
use crate::models::Probe;
use crate::ops::Heads;
use crate::tensor::{Tensor, checkpoint};

/// The bytes of logits that exist at a time, unless that is less than one tile of rows.
const LOGITS_BYTES: usize = 24 << 20;
const TILE_ROWS: usize = 32;

/// Texts end to end, without padding.
#[derive(Default)]
pub(crate) struct Texts {
    pub ids: Vec<u32>,
    /// Each token's place in its own text.
    pub positions: Vec<u32>,
    /// The tokens whose predictions count, and what each should predict.
    pub counted: Vec<u32>,
    pub labels: Vec<u32>,
}

impl Decoder {
    /// How many tokens can run together, if what every layer keeps for the backward pass has to fit `budget`.
    pub fn tokens_within(&self, budget: u64) -> usize {
        let widest = 4 * (2 * self.spec.intermediate).max(self.layers[0].qkv.rows()) as u64;
        let fitting = budget / (self.kept_bytes() * self.layers.len() as u64);
        fitting.min(self.device.max_tensor_bytes() / widest).min(1 << 16) as usize
    }

    /// The sum of the counted tokens' cross-entropies. Layers whose activations do not fit `budget` keep only
    /// their input, and run again in the backward pass.
    pub fn loss(&self, texts: &Texts, activations: DType, budget: u64) -> Result<Tensor> {
        let indices = |values: &[u32]| self.device.indices(values, &[values.len()]);
        let mut x = self.embed(&indices(&texts.ids)?, activations)?;
        let kept = budget / (self.kept_bytes() * texts.ids.len() as u64);
        let mut kinds: Vec<(&LayerSpec, Arc<TextAttention>)> = Vec::new();
        for (i, (layer, kind)) in self.layers.iter().zip(&self.spec.layers).enumerate() {
            let known = kinds.iter().position(|known| known.0 == kind).unwrap_or(kinds.len());
            if known == kinds.len() {
                let positions = texts.positions.iter().map(|&position| position as usize);
                let table = self.spec.ropes[kind.rope].table(&self.device, positions)?;
                let heads = Heads { window: kind.window, ..self.spec.heads };
                kinds.push((kind, TextAttention::new(heads, &texts.positions, &table)?));
            }
            x = match (self.layers.len() - i) as u64 <= kept {
                true => layer.over_texts(&x, &kinds[known].1)?,
                false => layer.clone().recomputed(&x, kinds[known].1.clone())?,
            };
        }
        self.head_loss(&x.index_select(0, &indices(&texts.counted)?)?, &indices(&texts.labels)?)
    }

    /// A few rows of logits at a time. Their gradient is taken at once, so they are neither kept nor recomputed.
    fn head_loss(&self, hidden: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let (count, row_bytes) = (labels.numel(), 4 * self.head.rows());
        let rows = (LOGITS_BYTES / row_bytes / TILE_ROWS).max(1) * TILE_ROWS;
        let rows = (self.device.max_tensor_bytes() / row_bytes as u64).clamp(1, rows as u64) as usize;
        let (mut losses, mut slopes) = (Vec::new(), Vec::new());
        for first in (0..count).step_by(rows) {
            let chunk = |all: &Tensor| all.detach().narrow(0, first, rows.min(count - first));
            let x = chunk(hidden).to(DType::F32)?;
            let x = if hidden.requires_grad() { x.with_grad()? } else { x };
            let loss = self.logits(&x)?.losses(&chunk(labels))?.sum(None)?;
            if hidden.requires_grad() {
                slopes.push(loss.backward()?.get(&x)?.clone());
            }
            losses.push(loss.detach().unsqueeze(0)?);
        }
        let total = Tensor::join(&losses, 0)?.sum(None)?;
        Ok(total.with_rule(hidden, move |g| Tensor::join(&slopes, 0)?.mul(g)))
    }

    /// The bytes that a layer keeps of one token for the backward pass, in f32: the input and result of each
    /// norm, the projections that attention and the gate take, and their results.
    fn kept_bytes(&self) -> u64 {
        let (spec, layer) = (&self.spec, &self.layers[0]);
        let attention = (1 + usize::from(spec.qk_norm)) * layer.qkv.rows() + layer.output.width();
        let (norms, gate) = if spec.output_norms { (6, 4) } else { (4, 3) };
        4 * (norms * spec.hidden + attention + gate * spec.intermediate) as u64
    }
}

impl Layer {
    fn over_texts(&self, x: &Tensor, attention: &Arc<TextAttention>) -> Result<Tensor> {
        self.forward(x, |qkv| attention.attend(qkv, self.qk_norms.as_ref()), &mut Probe::default())
    }

    /// As `over_texts`, keeping only `x`.
    fn recomputed(mut self, x: &Tensor, attention: Arc<TextAttention>) -> Result<Tensor> {
        let updates: Vec<_> = self.updates().map(|update| update.clone()).collect();
        checkpoint(&[x].into_iter().chain(&updates).collect::<Vec<_>>(), move |inputs| {
            let mut layer = self.clone();
            layer.updates().zip(&inputs[1..]).for_each(|(update, input)| *update = input.clone());
            layer.over_texts(&inputs[0], &attention)
        })
    }

    fn updates(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.linears().into_iter().flat_map(|linear| linear.update.iter_mut().flatten())
    }
}
