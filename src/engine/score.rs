//! How well a model predicts a text.

use serde::Serialize;

use super::Runner;
use crate::base::{Error, Result};
use crate::models::{Model, PROMPT_CHUNK};

/// The most bytes of logits that exist at a time.
const LOGITS_BYTES: u64 = 8 << 20;

/// How well a model predicts a text.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Score {
    /// The text's tokens.
    pub token_count: usize,
    /// exp of the mean cross-entropy of every token but the first. NaN, or null in JSON, if there is only one.
    pub perplexity: f64,
}

type OnLogits<'a> = &'a mut (dyn FnMut(&[f32]) -> Result<()> + Send);

impl Model {
    /// Scores a text's ids, from [`encode`](Self::encode).
    pub async fn score(&self, ids: &[u32]) -> Result<Score> {
        self.run_score(ids, None).await
    }

    /// As [`score`](Self::score), and passes every position's logits to `on_logits`, a few whole rows at a time.
    pub async fn score_with_logits(
        &self,
        ids: &[u32],
        mut on_logits: impl FnMut(&[f32]) -> Result<()> + Send,
    ) -> Result<Score> {
        self.run_score(ids, Some(&mut on_logits)).await
    }

    async fn run_score(&self, ids: &[u32], mut on_logits: Option<OnLogits<'_>>) -> Result<Score> {
        if self.0.network.decoder_start().is_some() {
            return Err(Error::argument("score", "a decoder-only model", "an encoder-decoder"));
        }
        self.check_ids("score", ids)?;
        let mut runner = Runner::new(self, ids.len())?;
        runner.begin().await?;
        let rows =
            (LOGITS_BYTES.min(self.device().max_tensor_bytes()) as usize / 4 / self.vocabulary_size()).max(1);
        // Matmul's tiles are this tall.
        let rows = if rows > 32 { rows / 32 * 32 } else { rows };
        let (mut position, mut total) = (0, 0.0);
        for chunk in ids.chunks(PROMPT_CHUNK) {
            let hidden = runner.feed(chunk)?;
            for first in (0..chunk.len()).step_by(rows) {
                let count = rows.min(chunk.len() - first);
                let logits = runner.session.logits(&hidden.narrow(0, first, count))?;
                let labels = &ids[position + 1..ids.len().min(position + count + 1)];
                let labels = self.device().indices(labels, &[labels.len()])?;
                let losses = logits.narrow(0, 0, labels.numel()).losses(&labels)?.to_vec().await?;
                let values = if on_logits.is_some() { logits.to_vec().await? } else { Vec::new() };
                runner.check(losses.iter().chain(&values).copied())?;
                on_logits.iter_mut().try_for_each(|on_logits| on_logits(&values))?;
                total += losses.into_iter().map(f64::from).sum::<f64>();
                position += count;
            }
        }
        Ok(Score { token_count: ids.len(), perplexity: (total / (ids.len() - 1) as f64).exp() })
    }
}
