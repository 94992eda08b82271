//! Picks the next tokens on the device, in transformers' order: repetition penalty, temperature, top-k, top-p, min-p.
//!
//! Before the temperature, one vector from the host adds the logit bias, OpenAI's penalties and a grammar's bans.

use std::collections::BTreeMap;

use super::{RequestId, Settings};
use crate::base::threefry::{random_bits, unit_interval};
use crate::base::{DType, Result};
use crate::kernels::Pick;
use crate::models::Model;
use crate::ops::Picked;
use crate::tensor::Tensor;
use crate::text::Constraint;

/// What a grammar takes from the logit of a token that it bans, at a temperature up to one. It is finite, as an
/// infinite logit is the sign of a broken model.
const BAN: f32 = -1e6;

/// How one request picks its tokens.
pub(super) struct Sampler {
    /// Without its random number.
    pick: Pick,
    vocabulary: usize,
    key: [u32; 2],
    penalty_factor: f64,
    /// Made from the text at the first draw that needs it.
    penalty: Option<Penalty>,
    logit_bias: BTreeMap<u32, f64>,
    /// What a token of the answer loses once, and what it loses each time.
    presence_penalty: f32,
    frequency_penalty: f32,
    constraint: Option<Constraint>,
    pub logprobs: Option<usize>,
}

/// Makes the tokens that the text already has less likely.
struct Penalty {
    /// [vocabulary] each: every token's id, and the factor for those that were seen and otherwise one.
    ids: Tensor,
    factors: Tensor,
}

/// One request's draw of one token.
pub(super) struct Draw<'a> {
    pub sampler: &'a mut Sampler,
    /// What the host knows of its text.
    pub text: &'a [u32],
    /// How many tokens of the answer come before. It alone decides the random number, so neither a step that is
    /// undone nor the other requests change an answer.
    pub number: u32,
}

impl Sampler {
    pub fn new(model: &Model, settings: &Settings, id: RequestId) -> Self {
        let &Settings { temperature, top_k, top_p, min_p, repetition_penalty, seed, .. } = settings;
        let vocabulary = model.vocabulary_size();
        let k = match top_k {
            _ if temperature == 0.0 => 1,
            0 => vocabulary,
            top_k => top_k.min(vocabulary),
        };
        let temperature = temperature.clamp(1e-30, 1e30) as f32;
        // A browser's clock gives the requests of a batch the same time.
        let now = || web_time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64) ^ id.0 << 40;
        let seed = seed.unwrap_or_else(now);
        Self {
            pick: Pick {
                k: k as u32,
                temperature,
                top_p: top_p as f32,
                min_p: min_p as f32,
                ..Pick::default()
            },
            vocabulary,
            key: [seed as u32, (seed >> 32) as u32],
            penalty_factor: repetition_penalty,
            penalty: None,
            logit_bias: settings.logit_bias.clone(),
            presence_penalty: settings.presence_penalty as f32,
            frequency_penalty: settings.frequency_penalty as f32,
            constraint: settings.constraint.clone(),
            logprobs: settings.logprobs,
        }
    }

    /// Whether a draw depends on the host's knowing the token before it.
    fn follows_answer(&self) -> bool {
        self.presence_penalty != 0.0 || self.frequency_penalty != 0.0 || self.constraint.is_some()
    }

    /// Notes a token of the answer, and gives whether its grammar allows no other after it.
    pub fn accept(&mut self, token: u32) -> Result<bool> {
        self.constraint.as_mut().map_or(Ok(false), |constraint| constraint.advance(token))
    }

    /// Whether picking waits for nothing.
    pub fn stays_on_device(&self) -> bool {
        Tensor::picks_on_device(self.vocabulary, self.pick.k as usize) && !self.follows_answer()
    }

    /// Forgets the tokens that it has picked and the host has not accepted.
    pub fn rewind(&mut self) {
        self.penalty = None;
    }
}

impl Draw<'_> {
    fn has_penalty(&self) -> bool {
        self.sampler.penalty_factor != 1.0
    }

    fn has_bias(&self) -> bool {
        self.sampler.follows_answer() || !self.sampler.logit_bias.is_empty()
    }

    /// `logits` is [1, vocabulary].
    fn bias(&self, logits: Tensor) -> Result<Tensor> {
        if !self.has_bias() {
            return Ok(logits);
        }
        let sampler = &*self.sampler;
        let mut bias = vec![0.0; sampler.vocabulary];
        if sampler.follows_answer() {
            let answer = &self.text[self.text.len() - self.number as usize..];
            answer.iter().for_each(|&token| bias[token as usize] = -sampler.presence_penalty);
            answer.iter().for_each(|&token| bias[token as usize] -= sampler.frequency_penalty);
        }
        for (&token, &value) in &sampler.logit_bias {
            bias[token as usize] += value as f32;
        }
        if let Some(constraint) = &sampler.constraint {
            constraint.forbid(&mut bias, BAN * sampler.pick.temperature.max(1.0));
        }
        logits.add(logits.device().tensor(&bias, &[bias.len()])?)
    }

    /// `logits` is [1, vocabulary].
    fn penalize(&mut self, logits: Tensor) -> Result<Tensor> {
        if !self.has_penalty() {
            return Ok(logits);
        }
        let Sampler { vocabulary, penalty_factor, penalty, .. } = self.sampler;
        let Penalty { factors, .. } = match penalty {
            Some(penalty) => penalty,
            None => {
                let mut factors = vec![1.0; *vocabulary];
                for &token in self.text {
                    factors[token as usize] = *penalty_factor as f32;
                }
                let ids = logits.home().with_dtype(DType::U32).arange(0.0, *vocabulary as f64, 1.0)?;
                penalty.insert(Penalty { ids, factors: logits.device().tensor(&factors, &[*vocabulary])? })
            }
        };
        logits.mul(&*factors)?.where_(&logits.lt(0)?, logits.div(&*factors)?)
    }
}

/// Picks a token from each row of the f32 `logits` [draws, vocabulary].
pub(super) async fn pick(logits: &Tensor, draws: &mut [Draw<'_>]) -> Result<Picked> {
    let mut logits = logits.clone();
    if draws.iter().any(|draw| draw.has_penalty() || draw.has_bias()) {
        let rows = draws.iter_mut().enumerate().map(|(row, draw)| {
            let penalized = draw.penalize(logits.narrow(0, row, 1))?;
            draw.bias(penalized)
        });
        logits = Tensor::join(&rows.collect::<Result<Vec<_>>>()?, 0)?;
    }
    let with_random = |Draw { sampler, number, .. }: &Draw| Pick {
        random: unit_interval(random_bits(sampler.key, 0, number + 1)[0]),
        ..sampler.pick
    };
    let picks: Vec<_> = draws.iter().map(with_random).collect();
    let picked = logits.pick(&picks).await?;
    for (row, Draw { sampler, .. }) in draws.iter_mut().enumerate() {
        if let Some(Penalty { ids, factors }) = &mut sampler.penalty {
            let is_picked = ids.eq(picked.tokens().narrow(0, row, 1))?;
            *factors = factors.masked_fill(&is_picked, sampler.penalty_factor)?;
        }
    }
    Ok(picked)
}
