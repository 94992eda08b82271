//! How well a model predicts a text.

use serde::Serialize;

use super::overflow::{not_finite, overflowed};
use crate::base::Result;
use crate::layers::{Input, PROMPT_CHUNK, Probe};
use crate::models::Model;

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
        self.expect_decoder_only("score")?;
        self.check_ids("score", ids)?;
        let device = self.device();
        let mut cache = self.cache();
        cache.check_room(ids.len())?;
        let sequence = cache.open(ids.len());
        cache.announce(sequence, ids.len());
        // Sets aside the overflows of earlier work on the device.
        device.synchronize().await?;
        let overflows = device.overflows();

        let rows = (LOGITS_BYTES.min(device.max_tensor_bytes()) as usize / 4 / self.vocabulary_size()).max(1);
        // Matmul's tiles are this tall.
        let rows = if rows > 32 { rows / 32 * 32 } else { rows };
        let mut position = 0;
        let mut total = 0.0;
        for chunk in ids.chunks(PROMPT_CHUNK) {
            let input = Input::Ids(device.indices(chunk, &[chunk.len()])?);
            let batch = cache.batch(&[(sequence, chunk.len())], input, self.activations())?;
            let hidden = self.network().forward(&batch, Some(&cache), &mut Probe::default())?;
            for first in (0..chunk.len()).step_by(rows) {
                let count = rows.min(chunk.len() - first);
                let logits = self.network().logits(&hidden.narrow(0, first, count))?;
                let labels = &ids[position + 1..ids.len().min(position + count + 1)];
                let labels = device.indices(labels, &[labels.len()])?;
                let losses = logits.narrow(0, 0, labels.numel()).losses(&labels)?.to_vec().await?;
                let values = if on_logits.is_some() { logits.to_vec().await? } else { Vec::new() };
                if device.overflows() != overflows {
                    return Err(overflowed(self, self.activations()));
                }
                if !losses.iter().chain(&values).all(|value| value.is_finite()) {
                    return Err(not_finite());
                }
                if let Some(on_logits) = &mut on_logits {
                    on_logits(&values)?;
                }
                total += losses.into_iter().map(f64::from).sum::<f64>();
                position += count;
            }
            cache.settle(sequence, position);
        }
        Ok(Score { token_count: ids.len(), perplexity: (total / (ids.len() - 1) as f64).exp() })
    }
}
