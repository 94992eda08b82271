//! Picks the next token on the device, in transformers' order: repetition penalty, temperature, top-k, top-p, min-p.

use super::Settings;
use crate::base::threefry::{random_bits, unit_interval};
use crate::base::{DType, Result};
use crate::kernels::Pick;
use crate::models::Model;
use crate::ops::Picked;
use crate::tensor::Tensor;

pub(super) struct Sampler {
    /// Without its random number.
    pick: Pick,
    penalty: Option<Penalty>,
    key: [u32; 2],
    draws: u32,
}

/// Makes the tokens that the text already has less likely.
struct Penalty {
    factor: f64,
    /// [vocabulary] each: every token's id, and `factor` for those that were seen and otherwise one.
    ids: Tensor,
    factors: Tensor,
}

impl Sampler {
    pub fn new(model: &Model, settings: &Settings, prompt: &[u32]) -> Result<Self> {
        let &Settings { temperature, top_k, top_p, min_p, repetition_penalty: factor, seed, .. } = settings;
        let vocabulary = model.vocabulary_size();
        let k = match top_k {
            _ if temperature == 0.0 => 1,
            0 => vocabulary,
            top_k => top_k.min(vocabulary),
        };
        let temperature = temperature.clamp(1e-30, 1e30) as f32;
        let now = || web_time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
        let seed = seed.unwrap_or_else(now);
        Ok(Self {
            pick: Pick { k: k as u32, temperature, top_p: top_p as f32, min_p: min_p as f32, random: 0.0 },
            penalty: (factor != 1.0).then(|| Penalty::new(model, factor, prompt)).transpose()?,
            key: [seed as u32, (seed >> 32) as u32],
            draws: 0,
        })
    }

    /// Whether picking from `vocabulary` logits waits for nothing.
    pub fn stays_on_device(&self, vocabulary: usize) -> bool {
        Tensor::picks_on_device(vocabulary, self.pick.k as usize)
    }

    /// `logits` is [1, vocabulary].
    pub async fn pick(&mut self, logits: &Tensor) -> Result<Picked> {
        self.draws += 1;
        let pick = Pick { random: unit_interval(random_bits(self.key, 0, self.draws)[0]), ..self.pick };
        let Some(Penalty { factor, ids, factors }) = &mut self.penalty else {
            return logits.pick(pick).await;
        };
        let lowered = logits.mul(&*factors)?.where_(&logits.lt(0)?, logits.div(&*factors)?)?;
        let picked = lowered.pick(pick).await?;
        *factors = factors.masked_fill(&ids.eq(picked.token())?, *factor)?;
        Ok(picked)
    }
}

impl Penalty {
    fn new(model: &Model, factor: f64, prompt: &[u32]) -> Result<Self> {
        let mut factors = vec![1.0; model.vocabulary_size()];
        // A start token past the vocabulary is reported when it is looked up.
        for &token in prompt.iter().filter(|&&token| (token as usize) < model.vocabulary_size()) {
            factors[token as usize] = factor as f32;
        }
        Ok(Self {
            factor,
            ids: model.device().with_dtype(DType::U32).arange(0.0, factors.len() as f64, 1.0)?,
            factors: model.device().with_dtype(DType::F32).tensor(&factors, &[factors.len()])?,
        })
    }
}
