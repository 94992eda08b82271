//! A network's loss on whole texts, through the same layers that generate.

use crate::base::{DType, Result};
use crate::device::Device;
use crate::layers::{Batch, Input, Layer, Probe, Stack};
use crate::models::Network;
use crate::tensor::Tensor;

/// The bytes of logits that exist at a time, unless that is less than one tile of rows.
const LOGITS_BYTES: usize = 24 << 20;
const TILE_ROWS: usize = 32;

/// Texts end to end, without padding.
#[derive(Default)]
pub(super) struct Texts {
    pub ids: Vec<u32>,
    pub lengths: Vec<usize>,
    /// The tokens whose predictions count, and what each should predict.
    pub counted: Vec<u32>,
    pub labels: Vec<u32>,
}

/// How many tokens can run together, if what every layer keeps for the backward pass has to fit `budget`.
pub(super) fn tokens_within(stack: &Stack, device: &Device, budget: u64) -> usize {
    let fitting = budget / (kept_bytes(stack) * stack.layers.len() as u64);
    fitting.min(stack.most_rows(device.max_tensor_bytes()) as u64) as usize
}

/// The bytes that a layer keeps of one token for the backward pass, at most.
fn kept_bytes(stack: &Stack) -> u64 {
    4 * stack.layers.iter().map(Layer::kept_values).max().unwrap_or(1) as u64
}

/// The sum of the counted tokens' cross-entropies. Layers whose activations do not fit `budget` keep only their
/// input, and run again in the backward pass.
pub(super) fn cross_entropy(
    network: &dyn Network,
    device: &Device,
    texts: &Texts,
    activations: DType,
    budget: u64,
) -> Result<Tensor> {
    let indices = |values: &[u32]| device.indices(values, &[values.len()]);
    let stack = network.stack();
    let kept_layers = budget / (kept_bytes(stack) * texts.ids.len() as u64);
    let mut batch = Batch::of_texts(Input::Ids(indices(&texts.ids)?), &texts.lengths, activations)?;
    batch.recomputed_layers = (stack.layers.len() as u64).saturating_sub(kept_layers) as usize;
    let hidden = network.forward(&batch, None, &mut Probe::default())?;
    head_loss(network, &hidden.index_select(0, &indices(&texts.counted)?)?, &indices(&texts.labels)?)
}

/// A few rows of logits at a time. Their gradient is taken at once, so they are neither kept nor recomputed.
fn head_loss(network: &dyn Network, hidden: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let count = labels.numel();
    let row_bytes = 4 * network.vocabulary();
    let rows = (LOGITS_BYTES / row_bytes / TILE_ROWS).max(1) * TILE_ROWS;
    let rows = (hidden.home().max_tensor_bytes() / row_bytes as u64).clamp(1, rows as u64) as usize;
    let mut losses = Vec::new();
    let mut slopes = Vec::new();
    for first in (0..count).step_by(rows) {
        let chunk = |all: &Tensor| all.detach().narrow(0, first, rows.min(count - first));
        let x = chunk(hidden).to(DType::F32)?;
        let x = if hidden.requires_grad() { x.with_grad()? } else { x };
        let loss = network.logits(&x)?.losses(&chunk(labels))?.sum(None)?;
        if hidden.requires_grad() {
            slopes.push(loss.backward()?.get(&x)?.clone());
        }
        losses.push(loss.detach().unsqueeze(0)?);
    }
    let total = Tensor::join(&losses, 0)?.sum(None)?;
    Ok(total.with_rule(hidden, move |g| Tensor::join(&slopes, 0)?.mul(g)))
}
