//! The settings of a training run.

use crate::base::options::options;
use crate::base::threefry::random_bits;
use crate::base::{Error, Result};
use crate::models::MAX_RANK;
use crate::optim::{AdamWOptions, Schedule};

pub(super) const OP: &str = "finetune";

/// What the learning rate does after the warm-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ScheduleKind {
    /// It stays.
    Constant,
    /// It falls along half a cosine, to zero after the last step.
    Cosine,
}

options! {
    /// How to [`finetune`](crate::Model::finetune). The optimiser is AdamW, with PyTorch's defaults.
    pub struct FinetuneOptions {
        /// How many updates to make. The default is three passes over the data.
        steps: Option<u32> as Into = None,
        /// The examples in one update; the last batch of a pass may have fewer. The default is 4.
        batch_size: usize = 4,
        /// Cuts an example after this many tokens, or at the model's context. By default nothing is cut: a text that
        /// passes the context goes in windows, and a chat that does is an error.
        max_length: Option<usize> as Into = None,
        /// The default is 0.001.
        learning_rate: f64 = 1e-3,
        /// The default is [`ScheduleKind::Cosine`].
        schedule: ScheduleKind = ScheduleKind::Cosine,
        /// The steps over which the rate rises from zero. The default is a tenth of a cosine schedule, and none
        /// of a constant one.
        warmup: Option<u32> as Into = None,
        /// The default is 0.01.
        weight_decay: f64 = 0.01,
        /// Scales all gradients down together to at most this norm; 0 turns it off. The default is 1.
        max_grad_norm: f64 = 1.0,
        /// The adapter's rank, up to 1,024. The default is 8.
        rank: Option<usize> as Into = None,
        /// The adapter is scaled by this over the rank. The default is twice the rank.
        alpha: Option<f64> as Into = None,
        /// The modules to adapt, such as `q_proj`. The default is every linear module of every layer.
        targets: Vec<String> = Vec::new(),
        /// Whether each pass takes the examples in a new order. The default is to.
        shuffle: bool = true,
        /// Decides the adapter's first weights, and the order. The default is 0.
        seed: u64 = 0,
        /// The steps between two validation losses. The default is a quarter of the run.
        validate_every: Option<u32> as Into = None,
        /// The most bytes of activations to keep for the backward pass; past it, a batch runs in parts and layers
        /// run twice. The default is 320 MiB or a quarter of the weights, whichever is more.
        activation_bytes: Option<u64> as Into = None,
    }
}

impl FinetuneOptions {
    /// The optimiser checks its own settings.
    pub(super) fn check(&self) -> Result<()> {
        let rules = [
            (self.steps != Some(0), "at least one step"),
            (self.batch_size > 0, "a batch of at least one example"),
            (self.max_length.is_none_or(|length| length > 1), "a maximum length of at least two tokens"),
            (self.rank.is_none_or(|rank| (1..=MAX_RANK).contains(&rank)), "a rank from 1 to 1,024"),
            (self.alpha.is_none_or(|alpha| alpha > 0.0 && alpha < 1e30), "an alpha above 0 and below 1e30"),
            (self.validate_every != Some(0), "at least one step between validations"),
        ];
        rules
            .iter()
            .find(|rule| !rule.0)
            .map_or(Ok(()), |rule| Err(Error::argument(OP, rule.1, "another number")))
    }

    pub(super) fn warmup_for(&self, steps: u32) -> u32 {
        self.warmup.unwrap_or(if self.schedule == ScheduleKind::Cosine { steps / 10 } else { 0 })
    }

    pub(super) fn optimizer(&self, steps: u32) -> AdamWOptions {
        let warmup = self.warmup_for(steps);
        let schedule = match self.schedule {
            ScheduleKind::Constant => Schedule::Constant { warmup },
            ScheduleKind::Cosine => Schedule::Cosine { warmup, total: steps },
        };
        let &Self { learning_rate, weight_decay, max_grad_norm, .. } = self;
        AdamWOptions { learning_rate, weight_decay, max_grad_norm, schedule, ..AdamWOptions::default() }
    }

    /// Word `index` of one of the seed's streams. Passes count their streams up, and modules theirs down.
    pub(super) fn random(&self, stream: u32, index: usize) -> u32 {
        random_bits([self.seed as u32, (self.seed >> 32) as u32], stream, index as u32)[0]
    }
}
