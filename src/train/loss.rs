//! The loss on many texts, a part at a time.

use std::sync::Arc;

use super::cross_entropy::{Texts, cross_entropy, tokens_within};
use super::examples::Text;
use crate::base::Result;
use crate::models::{Model, Network};
use crate::tensor::{Gradients, Tensor, no_grad};

/// The bytes of activations to keep for the backward pass, where the user does not say.
pub(super) fn default_budget(model: &Model) -> u64 {
    let device = model.device();
    let free = device.memory_limit().map_or(u64::MAX, |limit| limit.saturating_sub(device.live_bytes()));
    // The other half of what is free is for gradients, logits and the layer that is running.
    (model.weight_bytes() / 4).max(320 << 20).min(free / 2)
}

/// Measures the loss of a model, or of a model with other adapters.
pub(super) struct Meter<'a, F> {
    pub model: &'a Model,
    /// The bytes of activations that may be kept.
    pub budget: u64,
    /// Makes the network for one part. A backward pass uses up the graph of its adapters.
    pub network: F,
}

impl<F: Fn() -> Result<Arc<dyn Network>>> Meter<'_, F> {
    /// The mean loss of the counted tokens, and its gradients if `learn`. As many texts run together as fit.
    /// An overflow makes it infinite, which a GPU's own arithmetic may not.
    pub async fn measure(&self, texts: &[&Text], learn: bool) -> Result<(f32, Option<Gradients>)> {
        let counted = texts.iter().flat_map(|text| &text.counts).filter(|&&counts| counts).count();
        let device = self.model.device();
        let room = tokens_within(self.model.network().stack(), device, self.budget);
        device.synchronize().await?;
        let overflows = device.overflows();
        let mut rest = texts.iter().peekable();
        let mut total = 0.0;
        let mut gradients: Option<Gradients> = None;
        while rest.peek().is_some() {
            let mut part = Texts::default();
            while let Some(text) =
                rest.next_if(|text| part.ids.is_empty() || part.ids.len() + text.ids.len() <= room)
            {
                text.pack(&mut part);
            }
            let share = || self.sum(&part)?.div(counted as f64);
            let mut loss = if learn { share()? } else { no_grad(share)? };
            if learn {
                let found = loss.backward()?;
                gradients = Some(if let Some(earlier) = gradients { earlier.add(found)? } else { found });
                loss = loss.detach();
            }
            total += f64::from(loss.item().await?);
        }
        Ok((if device.overflows() == overflows { total as f32 } else { f32::INFINITY }, gradients))
    }

    fn sum(&self, texts: &Texts) -> Result<Tensor> {
        cross_entropy(&*(self.network)()?, self.model.device(), texts, self.model.activations(), self.budget)
    }
}
