//! Turns the vectors of a text's tokens into one vector, or into one score.

use std::ops::Range;

use serde::Deserialize;

use super::{Linear, Norm};
use crate::base::{DType, Result};
use crate::ops::Gelu;
use crate::tensor::Tensor;

/// They have sentence-transformers' names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Pooling {
    Cls,
    Max,
    Mean,
    #[serde(rename = "mean_sqrt_len_tokens")]
    MeanSqrtLen,
    /// Each token counts by its position, from one.
    WeightedMean,
    LastToken,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Function {
    Tanh,
    Sigmoid,
    Relu,
    Silu,
    Gelu(Gelu),
    /// To a length of one.
    Normalize,
    /// Keeps so many of the first values.
    Keep(usize),
}

#[derive(Clone)]
pub(crate) enum Stage {
    Dense(Linear),
    Norm(Norm),
    Function(Function),
}

/// The poolings side by side, and then each of the stages. It all runs in f32.
#[derive(Clone)]
pub(crate) struct Pooler {
    pub poolings: Vec<Pooling>,
    pub stages: Vec<Stage>,
}

impl Pooler {
    /// `[texts, width]`, from the last hidden states of texts that have these `lengths` and lie end to end. The first
    /// `skipped` tokens of each do not count, but its last always does.
    pub fn forward(&self, hidden: &Tensor, lengths: &[usize], skipped: usize) -> Result<Tensor> {
        let mut texts = Vec::new();
        let mut start = 0;
        for &len in lengths {
            texts.push(Text { start, counted: start + skipped.min(len - 1)..start + len });
            start += len;
        }
        let parts = self.poolings.iter().map(|&pooling| pool(pooling, hidden, &texts)?.to(DType::F32));
        let mut x = Tensor::join(&parts.collect::<Result<Vec<_>>>()?, 1)?;
        for stage in &self.stages {
            x = match stage {
                Stage::Dense(linear) => linear.after(None, &x)?,
                Stage::Norm(norm) => norm.forward(&x)?,
                Stage::Function(function) => function.apply(&x)?,
            };
        }
        Ok(x)
    }
}

/// A text's first row, and its rows that count.
struct Text {
    start: usize,
    counted: Range<usize>,
}

fn pool(pooling: Pooling, hidden: &Tensor, texts: &[Text]) -> Result<Tensor> {
    let pick = |row: fn(&Range<usize>) -> usize| {
        let rows: Vec<_> = texts.iter().map(|text| row(&text.counted) as u32).collect();
        hidden.index_select(0, &hidden.home().indices(&rows, &[rows.len()])?)
    };
    match pooling {
        Pooling::Cls => pick(|rows| rows.start),
        Pooling::LastToken => pick(|rows| rows.end - 1),
        Pooling::Max => {
            let largest = |Text { counted, .. }: &Text| {
                hidden.narrow(0, counted.start, counted.len()).max(0)?.unsqueeze(0)
            };
            Tensor::join(&texts.iter().map(largest).collect::<Result<Vec<_>>>()?, 0)
        }
        Pooling::Mean | Pooling::MeanSqrtLen | Pooling::WeightedMean => {
            let rows = hidden.shape()[0];
            let mut shares = vec![0.0; texts.len() * rows];
            for (Text { start, counted }, shares) in texts.iter().zip(shares.chunks_mut(rows)) {
                let weight = |row: usize| {
                    if pooling == Pooling::WeightedMean { (row - start + 1) as f64 } else { 1.0 }
                };
                let total: f64 = counted.clone().map(weight).sum();
                let divisor = if pooling == Pooling::MeanSqrtLen { total.sqrt() } else { total };
                counted.clone().for_each(|row| shares[row] = (weight(row) / divisor) as f32);
            }
            hidden.home().with_dtype(DType::F32).tensor(&shares, &[texts.len(), rows])?.matmul(hidden)
        }
    }
}

impl Function {
    fn apply(self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Tanh => x.tanh(),
            Self::Sigmoid => x.sigmoid(),
            Self::Relu => x.relu(),
            Self::Silu => x.silu(),
            Self::Gelu(form) => x.gelu(form),
            Self::Normalize => x.div(x.mul(x)?.sum(1)?.sqrt()?.maximum(1e-12)?.unsqueeze(1)?),
            Self::Keep(len) => Ok(x.narrow(1, 0, len.min(x.shape()[1]))),
        }
    }
}
