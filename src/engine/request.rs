//! One request in an engine: its tokens, how it draws the next, and its answer so far.

use super::answer::Writer;
use super::sampler::{Draw, Sampler};
use super::{PromptProgress, RequestId, Settings, StopReason};
use crate::base::Result;
use crate::layers::Cache;
use crate::models::{Model, Opening};

pub(super) struct Request {
    pub id: RequestId,
    /// What an encoder reads, if the model has one.
    pub source: Vec<u32>,
    /// What the decoder runs: the `opening_len` tokens that the answer continues, and then the answer.
    pub text: Vec<u32>,
    opening_len: usize,
    pub sampler: Sampler,
    pub writer: Writer,
    /// Whether it was in a step that overflowed, and has not run by itself since.
    pub suspect: bool,
}

impl Request {
    /// Refuses what could never run, and what `cache` would run out of memory for.
    pub fn new(
        id: RequestId,
        model: &Model,
        prompt: Vec<u32>,
        settings: &Settings,
        context: usize,
        cache: &Cache,
    ) -> Result<Self> {
        model.check_ids("generate", &prompt)?;
        let Opening { source, text } = model.network().open(&prompt);
        model.check_ids("generate", &text)?;
        let room = context - text.len();
        let in_memory = cache.most_tokens(context).saturating_sub(text.len()).max(1).min(room);
        let most = if settings.may_end_early { in_memory } else { room };
        let limit = match settings.max_tokens {
            Some(wanted) if wanted <= most => (wanted, StopReason::Length),
            Some(_) => (most, StopReason::Context),
            // An answer without a limit ends where memory does.
            None => (in_memory, StopReason::Context),
        };
        cache.check_room(text.len() + limit.0.saturating_sub(1))?;
        Ok(Self {
            id,
            source,
            opening_len: text.len(),
            sampler: Sampler::new(model, settings, id),
            writer: Writer::new(model, prompt, &text, settings, limit),
            text,
            suspect: false,
        })
    }

    /// The most tokens that it puts in the cache. The last of an answer never runs.
    pub fn most_tokens(&self) -> usize {
        self.opening_len + self.writer.max_tokens() - 1
    }

    /// Whether the step after the one under way is sure to be within its limit, and needs nothing from the host.
    /// The first token does not wait for the shaders of decoding to compile.
    pub fn can_run_ahead(&self) -> bool {
        let is_decoding = self.text.len() > self.opening_len;
        is_decoding && self.text.len() < self.most_tokens() && !self.suspect && self.sampler.stays_on_device()
    }

    /// How many of its first tokens it could take from a sequence of `text`. Its last has to run, for the logits.
    pub fn tokens_shared_with(&self, source: &[u32], text: &[u32]) -> usize {
        let own = &self.text[..self.text.len() - 1];
        if source == self.source {
            own.iter().zip(text).take_while(|(own, other)| own == other).count()
        } else {
            0
        }
    }

    /// The draw of the token at `position`.
    pub fn draw(&mut self, position: usize) -> Draw<'_> {
        Draw { sampler: &mut self.sampler, text: &self.text, number: (position - self.opening_len) as u32 }
    }

    /// Notes that the cache held the first `tokens` of its text when it started.
    pub fn note_reused(&mut self, tokens: usize) {
        if self.text.len() == self.opening_len {
            self.writer.answer.reused_tokens = tokens;
        }
    }

    /// How much of the prompt has run, if `settled` tokens of the text have and the answer has not begun.
    pub fn progress(&self, settled: usize) -> Option<PromptProgress> {
        let (total, reused) = (self.writer.answer.prompt_tokens.len(), self.writer.answer.reused_tokens);
        (self.text.len() == self.opening_len).then(|| PromptProgress {
            read: total + settled - self.opening_len,
            total,
            reused,
        })
    }
}
