//! The loop from one token to the next. On a GPU it stays a step ahead of the host.

use super::{Runner, Sampler, Settings};
use crate::base::Result;
use crate::ops::{Picked, TokenReading};
use crate::tensor::Tensor;

pub(crate) struct Decoding {
    pub runner: Runner,
    sampler: Sampler,
    /// The latest token that the caller got, on the device and on the host.
    last: Option<(Picked, u32)>,
    /// The token after it, if its step is already submitted.
    ahead: Option<(Picked, TokenReading)>,
}

impl Decoding {
    /// `before` is the text that the answer continues.
    pub fn new(runner: Runner, settings: &Settings, before: &[u32]) -> Result<Self> {
        Ok(Self { sampler: Sampler::new(&runner.model, settings, before)?, runner, last: None, ahead: None })
    }

    /// The next token of the answer to `prompt`. With `more`, the one after it may be started: the GPU then works
    /// while this one is read back and shown. If the answer ends here after all, that step is wasted.
    pub async fn next(&mut self, prompt: &[u32], more: bool) -> Result<u32> {
        let model = &self.runner.model;
        // The CPU has nothing to overlap, and the first token should not wait for decoding's shaders to compile.
        let overlaps = model.device().is_gpu() && self.sampler.stays_on_device(model.vocabulary_size());
        // An audit would count the wasted step.
        let overlaps = overlaps && more && self.last.is_some() && !self.runner.probe.is_on();
        let (picked, reading) = self.submit(prompt).await?;
        if overlaps {
            self.ahead = Some(self.step(&picked).await?);
        }
        let (token, logits) = reading.await?;
        self.runner.check(logits.into_iter())?;
        self.last = Some((picked, token));
        Ok(token)
    }

    /// Submits the step that gives the next token, unless it is already.
    async fn submit(&mut self, prompt: &[u32]) -> Result<(Picked, TokenReading)> {
        let Some((last, token)) = self.last.take() else {
            let logits = self.runner.prompt(prompt).await?;
            return self.pick(&logits).await;
        };
        let step = match self.ahead.take() {
            Some(step) => step,
            None => self.step(&last).await?,
        };
        self.runner.note_fed(token);
        Ok(step)
    }

    async fn step(&mut self, after: &Picked) -> Result<(Picked, TokenReading)> {
        let logits = self.runner.step_on_device(&after.token())?;
        self.pick(&logits).await
    }

    /// The read goes in the same submission as the step.
    async fn pick(&mut self, logits: &Tensor) -> Result<(Picked, TokenReading)> {
        let picked = self.sampler.pick(logits).await?;
        picked.read().map(|reading| (picked, reading))
    }

    /// For benchmarks: forgets the prompt and the answer, and keeps the KV cache's memory.
    pub fn restart(&mut self) {
        (self.last, self.ahead) = (None, None);
        self.runner.forget();
    }

    /// For benchmarks: submits a step in place of the latest one.
    pub async fn repeat_step(&mut self) -> Result<TokenReading> {
        let last = self.last.clone().expect("a token was decoded").0;
        let fed = self.runner.session.rewind(usize::MAX);
        self.runner.session.rewind(fed - 1);
        Ok(self.step(&last).await?.1)
    }
}
