//! One answer, pulled a token at a time from an engine of its own.

use std::collections::VecDeque;

use serde::Serialize;

use super::{Answer, Chunk, Engine, Event, GenerateOptions, Prompt, PromptProgress, StopReason};
use crate::base::{Error, Result};
use crate::models::Model;

/// An answer that is being written. Dropping it stops the work and frees its KV cache.
///
/// It serialises as `text`, `prompt_tokens`, `tokens` and `stop_reason`.
#[derive(Serialize)]
pub struct Generation {
    /// As far as the caller has seen it.
    #[serde(flatten)]
    answer: Answer,
    #[serde(skip)]
    engine: Engine,
    #[serde(skip)]
    events: VecDeque<Event>,
    #[serde(skip)]
    has_read_prompt: bool,
}

impl Model {
    /// Starts an answer. The work is done by [`Generation::next`].
    pub fn generate(&self, prompt: impl Into<Prompt>, options: &GenerateOptions) -> Result<Generation> {
        let (prompt, settings) = self.prepare(prompt.into(), options)?;
        let answer = Answer { prompt_tokens: prompt.clone(), ..Answer::default() };
        let mut engine = Engine::new(self, 1);
        engine.submit_tokens(prompt, &settings, self.context())?;
        // An answer without room for a token has ended already.
        let events = engine.events.drain(..).map(|(_, event)| event).collect();
        let mut generation = Generation { answer, engine, events, has_read_prompt: false };
        generation.notice_end();
        Ok(generation)
    }
}

impl Generation {
    /// Runs one more chunk of the prompt, of up to 256 tokens. `None` means that all of it has run.
    ///
    /// [`next`](Self::next) runs whatever is left, so this is needed only to show progress or to stop early.
    pub async fn read_prompt(&mut self) -> Result<Option<PromptProgress>> {
        if self.has_read_prompt || self.answer.stop_reason.is_some() {
            return Ok(None);
        }
        match self.next_event().await? {
            Event::Prompt(progress) => {
                self.has_read_prompt = progress.read == progress.total;
                Ok(Some(progress))
            }
            Event::Failed(error) => Err(error),
            Event::Chunk(_) | Event::Finished(_) => unreachable!("the end of a prompt comes first"),
        }
    }

    /// Computes one more token. `None` means that the answer has ended.
    ///
    /// An overflow, or logits that are not finite, end it with [`Error::Overflow`] and never with nonsense.
    #[allow(clippy::should_implement_trait, reason = "it is async, as a stream's is")]
    pub async fn next(&mut self) -> Result<Option<Chunk>> {
        while self.read_prompt().await?.is_some() {}
        while self.answer.stop_reason.is_none() {
            match self.next_event().await? {
                Event::Chunk(chunk) => {
                    self.answer.text += &chunk.text;
                    self.answer.tokens.extend(chunk.token);
                    self.notice_end();
                    return Ok(Some(chunk));
                }
                Event::Finished(answer) => self.answer = answer,
                Event::Failed(error) => return Err(error),
                Event::Prompt(_) => {}
            }
        }
        Ok(None)
    }

    async fn next_event(&mut self) -> Result<Event> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Ok(event);
            }
            if self.engine.is_idle() {
                return Err(Error::argument("generate", "a running generation", "one that has failed"));
            }
            self.events.extend(self.engine.step().await?.into_iter().map(|(_, event)| event));
        }
    }

    /// Lets the last chunk come with the reason why it is the last.
    fn notice_end(&mut self) {
        if let Some(Event::Finished(answer)) = self.events.front() {
            self.answer.stop_reason = answer.stop_reason;
        }
    }

    /// Runs to the end, and gives the whole answer.
    pub async fn finish(&mut self) -> Result<&str> {
        while self.next().await?.is_some() {}
        Ok(self.text())
    }

    /// The answer so far.
    pub fn text(&self) -> &str {
        &self.answer.text
    }

    /// The prompt's ids, after the chat template.
    pub fn prompt_tokens(&self) -> &[u32] {
        &self.answer.prompt_tokens
    }

    /// The answer's ids so far, without an end token.
    pub fn tokens(&self) -> &[u32] {
        &self.answer.tokens
    }

    /// Why the answer ended, once it has.
    pub fn stop_reason(&self) -> Option<StopReason> {
        self.answer.stop_reason
    }
}

impl std::fmt::Debug for Generation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Generation")
            .field("text", &self.text())
            .field("stop_reason", &self.stop_reason())
            .finish()
    }
}
