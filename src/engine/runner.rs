//! Feeds tokens to a session, and makes sure that what comes back can be trusted.

use crate::base::{DType, Error, Result};
use crate::models::{Model, PROMPT_CHUNK, Probe, Session};
use crate::tensor::Tensor;

pub(crate) struct Runner {
    pub model: Model,
    pub session: Box<dyn Session>,
    pub probe: Probe,
    /// How many of the latest prompt's tokens were already in the cache.
    pub reused: usize,
    activations: DType,
    /// What the session holds.
    fed: Vec<u32>,
    /// The device's count before this runner's work.
    overflows: u64,
}

impl Runner {
    pub fn new(model: &Model, capacity: usize) -> Result<Self> {
        Self::with_activations(model, capacity, model.0.options.activations)
    }

    pub fn with_activations(model: &Model, capacity: usize, activations: DType) -> Result<Self> {
        let session = model.0.network.start(capacity, activations)?;
        Ok(Self {
            model: model.clone(),
            session,
            probe: Probe::default(),
            reused: 0,
            activations,
            fed: Vec::new(),
            overflows: 0,
        })
    }

    /// Starts on `prompt`, reusing what the cache holds of its beginning. Gives the logits [1, vocabulary] of the
    /// token after it.
    pub async fn prompt(&mut self, prompt: &[u32]) -> Result<Tensor> {
        self.begin().await?;
        let shared =
            self.fed.iter().zip(&prompt[..prompt.len() - 1]).take_while(|(old, new)| old == new).count();
        let start = self.model.0.network.decoder_start();
        // An encoder-decoder's cache depends on the whole prompt.
        let reused = self.session.rewind(if start.is_some() { 0 } else { shared });
        self.fed.truncate(reused);
        self.reused = reused;
        if let Some(start) = start {
            self.session.encode(prompt, &mut self.probe)?;
            return self.step(&[start]);
        }
        let last = reused + (prompt.len() - reused - 1) / PROMPT_CHUNK * PROMPT_CHUNK;
        for chunk in prompt[reused..last].chunks(PROMPT_CHUNK) {
            self.feed(chunk)?;
            // Lets a browser's queue drain, and its caller cancel.
            self.model.device().synchronize().await?;
        }
        self.step(&prompt[last..])
    }

    /// Sets aside the overflows of earlier work on the device.
    pub async fn begin(&mut self) -> Result<()> {
        self.model.device().synchronize().await?;
        self.overflows = self.model.device().overflows();
        Ok(())
    }

    /// Appends one chunk, and gives its hidden states.
    pub fn feed(&mut self, tokens: &[u32]) -> Result<Tensor> {
        let ids = self.model.device().indices(tokens, &[tokens.len()])?;
        let hidden = self.session.feed(&ids, &mut self.probe)?;
        self.fed.extend(tokens);
        Ok(hidden)
    }

    /// Appends one chunk, and gives the logits [1, vocabulary] of the token after it.
    fn step(&mut self, tokens: &[u32]) -> Result<Tensor> {
        let hidden = self.feed(tokens)?;
        self.session.logits(&hidden.narrow(0, tokens.len() - 1, 1))
    }

    /// As `step` for one token that the host has not seen. Until `note_fed` names it, no prompt reuses it.
    pub fn step_on_device(&mut self, token: &Tensor) -> Result<Tensor> {
        let hidden = self.session.feed(token, &mut self.probe)?;
        self.session.logits(&hidden)
    }

    pub fn note_fed(&mut self, token: u32) {
        self.fed.push(token);
    }

    /// Makes the next prompt start afresh.
    pub fn forget(&mut self) {
        self.fed.clear();
    }

    /// Call this after a readback of `results`, before using them.
    pub fn check(&mut self, mut results: impl Iterator<Item = f32>) -> Result<()> {
        let (dtype, activations) = (self.model.device().dtype(), self.activations);
        let message = if self.model.device().overflows() == self.overflows {
            if results.all(f32::is_finite) {
                return Ok(());
            }
            "the model's logits are not finite, with no overflow of a 16-bit value: its weights may be damaged; \
             `inspect` counts their NaNs, and bf16 has the range of f32"
                .to_owned()
        } else if [dtype, activations].contains(&DType::F16) {
            format!(
                "overflow: a value in this model passed 65,504, the largest that f16 holds (dtype {dtype}, \
                 activations {activations}); use bf16, which has the range of f32"
            )
        } else {
            "overflow: a value in this model passed the range of bf16 and f32; its weights may be damaged"
                .to_owned()
        };
        // The cache now holds infinities.
        self.forget();
        Err(Error::Overflow { message })
    }
}
