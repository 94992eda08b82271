//! The optimisers' settings.

use super::Schedule;
use crate::base::options::options;

/// How an update reaches a 16-bit weight. One smaller than half the weight's step, which in bf16 is 0.2% to
/// 0.4% of it, vanishes under nearest rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Rounding {
    /// Updates an f32 copy, and rounds that. It costs four more bytes a weight.
    Master,
    /// Rounds up or down at random, so that updates count on average. It costs no memory.
    Stochastic,
    /// Rounds to nearest, and so loses small updates. For comparison.
    Nearest,
}

options! {
    /// The settings of [`Optimizer::sgd`](super::Optimizer::sgd), with PyTorch's defaults.
    pub struct SgdOptions {
        /// The default is 0.001.
        learning_rate: f64 = 1e-3,
        /// The default is none.
        momentum: f64 = 0.0,
        /// Added to the gradient, times the weight. The default is none.
        weight_decay: f64 = 0.0,
        /// Scales all gradients down together to at most this norm. The default, 0, turns it off.
        max_grad_norm: f64 = 0.0,
        /// The default is constant.
        schedule: Schedule = Schedule::Constant { warmup: 0 },
        /// The default is [`Rounding::Master`].
        rounding: Rounding = Rounding::Master,
        /// For [`Rounding::Stochastic`].
        seed: u64 = 0,
    }
}

options! {
    /// The settings of [`Optimizer::adamw`](super::Optimizer::adamw), with PyTorch's defaults.
    pub struct AdamWOptions {
        /// The default is 0.001.
        learning_rate: f64 = 1e-3,
        /// How slowly the two moments change. The default is 0.9 and 0.999.
        betas: [f64; 2] = [0.9, 0.999],
        /// Added to the second moment's root. The default is 1e-8.
        eps: f64 = 1e-8,
        /// Shrinks each weight by this, times the learning rate. The default is 0.01.
        weight_decay: f64 = 0.01,
        /// Scales all gradients down together to at most this norm. The default, 0, turns it off.
        max_grad_norm: f64 = 0.0,
        /// The default is constant.
        schedule: Schedule = Schedule::Constant { warmup: 0 },
        /// The default is [`Rounding::Master`].
        rounding: Rounding = Rounding::Master,
        /// For [`Rounding::Stochastic`].
        seed: u64 = 0,
    }
}

options! {
    /// What [`Optimizer::with_group`](super::Optimizer::with_group) sets. What is left out stays the optimiser's.
    pub struct GroupOptions {
        /// The group's learning rate.
        learning_rate: Option<f64> as Into = None,
        /// The group's weight decay.
        weight_decay: Option<f64> as Into = None,
    }
}
