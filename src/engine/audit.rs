//! Finds the layers whose activations fp16 cannot hold.

use serde::Serialize;

use super::{Engine, Event, GenerateOptions, Prompt, Settings};
use crate::base::{DType, Result};
use crate::layers::Probe;
use crate::models::Model;
use crate::tensor::Tensor;

/// The largest activations of a run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Audit {
    /// Each layer, in the order that they run.
    pub layers: Vec<LayerAudit>,
    /// Whether fp16 holds them all. Another prompt may reach higher.
    pub f16_safe: bool,
}

/// One layer of an [`Audit`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LayerAudit {
    /// Its name in the checkpoint.
    pub name: String,
    /// The largest magnitude among its projections, its feed-forward block's inner values and the residual stream.
    pub max_abs: f32,
    /// Whether fp16 holds that.
    pub f16_safe: bool,
}

impl Model {
    /// Runs a prompt and a greedy answer of `options.max_tokens`, or else up to 16 tokens, and finds each layer's
    /// largest activation. Activations are f32 for this, so that they can be measured past fp16's limit.
    pub async fn audit(&self, prompt: impl Into<Prompt>, options: &GenerateOptions) -> Result<Audit> {
        self.expect_generator("audit")?;
        let prompt = self.prompt_tokens(prompt, options)?;
        self.check_ids("audit", &prompt)?;
        let answer_tokens = options.max_tokens.unwrap_or(16).clamp(1, self.context());
        let mut engine = Engine { activations: DType::F32, probe: Probe::on(), ..Engine::new(self, 1) };
        // One place more than the context, so that a prompt that fills it still runs.
        engine.submit_tokens(
            prompt,
            &Settings::greedy(answer_tokens, self.end_tokens()),
            self.context() + 1,
        )?;
        while !engine.is_idle() {
            if let Some((_, Event::Failed(error))) = engine.step().await?.pop() {
                return Err(error);
            }
        }

        let (names, peaks): (Vec<_>, Vec<_>) = engine.probe.peaks.into_iter().unzip();
        let peaks =
            Tensor::join(&peaks.iter().map(|peak| peak.unsqueeze(0)).collect::<Result<Vec<_>>>()?, 0)?;
        let layer =
            |(name, max_abs)| LayerAudit { name, max_abs, f16_safe: DType::F16.round(max_abs).is_finite() };
        let layers: Vec<_> = names.into_iter().zip(peaks.to_vec().await?).map(layer).collect();
        Ok(Audit { f16_safe: layers.iter().all(|layer| layer.f16_safe), layers })
    }
}
