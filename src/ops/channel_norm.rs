//! Norms of `[batch, channels, ..]` that scale and shift each channel.

use super::norm::check_weights;
use crate::base::{DType, Error, Result};
use crate::tensor::Tensor;

/// What [`Tensor::batch_norm`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchNormalized {
    /// The normalised tensor.
    pub values: Tensor,
    /// The mean that was used for each channel, in f32 and outside the graph.
    pub mean: Tensor,
    /// The variance likewise. That of a batch is given as the unbiased estimate, which running statistics take.
    pub variance: Tensor,
}

/// Norms of `[batch, channels, ..]`. Each weight, bias and statistic has a value for each channel.
impl Tensor {
    /// Normalises each of `groups` groups of channels in each item of the batch.
    pub fn group_norm(
        &self,
        groups: usize,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
    ) -> Result<Self> {
        const OP: &str = "group_norm";
        let [batch, channels, rest] = self.check_channels(OP, &[weight, bias], eps)?;
        if groups == 0 || channels % groups != 0 {
            return Err(Error::argument(OP, format!("a number of groups that divides {channels}"), groups));
        }
        let rows = self.reshape(&[batch, groups, channels / groups * rest])?;
        let unit = rows.layer_norm_as(None, None, eps, DType::F32)?.reshape(&[batch, channels, rest])?;
        self.scaled_and_shifted(unit, weight, bias)
    }

    /// Normalises each channel: by a mean and a variance in `running`, as in evaluation, or else by the batch's
    /// own, as in training.
    pub fn batch_norm(
        &self,
        running: Option<[&Self; 2]>,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
    ) -> Result<BatchNormalized> {
        const OP: &str = "batch_norm";
        let [given_mean, given_variance] = running.map_or([None; 2], |pair| pair.map(Some));
        let [batch, channels, rest] =
            self.check_channels(OP, &[weight, bias, given_mean, given_variance], eps)?;
        let x = self.reshape(&[batch, channels, rest])?.to(DType::F32)?;
        let count = (batch * rest) as f64;
        let (mean, variance, correction) = match running {
            Some([mean, variance]) => (mean.to(DType::F32)?, variance.to(DType::F32)?, 1.0),
            None if count < 2.0 => return Err(self.wrong_shape(OP, "more than one value for each channel")),
            None => (x.mean([0, 2])?, x.var([0, 2], 0)?, count / (count - 1.0)),
        };
        let unit = x.sub(mean.unsqueeze(1)?)?.mul(variance.add(eps)?.rsqrt()?.unsqueeze(1)?)?;
        let values = self.scaled_and_shifted(unit, weight, bias)?;
        Ok(BatchNormalized { values, mean: mean.detach(), variance: variance.detach().mul(correction)? })
    }

    /// The f32 norm `unit` `[batch, channels, rest]` of this tensor, with its weight and bias, in this one's shape.
    fn scaled_and_shifted(&self, mut unit: Self, weight: Option<&Self>, bias: Option<&Self>) -> Result<Self> {
        if let Some(weight) = weight {
            unit = unit.mul(weight.unsqueeze(1)?)?;
        }
        if let Some(bias) = bias {
            unit = unit.add(bias.unsqueeze(1)?)?;
        }
        unit.to(self.promoted_with(weight, bias))?.reshape(self.shape())
    }

    /// Gives the batch, the channels, and the values in each channel.
    fn check_channels(&self, op: &'static str, weights: &[Option<&Self>], eps: f64) -> Result<[usize; 3]> {
        self.expect_float(op)?;
        let [batch, channels, rest @ ..] = self.shape() else {
            return Err(self.wrong_shape(op, "[batch, channels, ..]"));
        };
        check_weights(op, weights, *channels, eps)?;
        Ok([*batch, *channels, rest.iter().product()])
    }
}
