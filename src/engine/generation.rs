//! One answer, pulled a token at a time from an engine of its own.

use std::collections::VecDeque;

use serde::Serialize;

use super::{
    Answer, Chunk, Engine, Event, GenerateOptions, Prompt, PromptProgress, RequestId, Settings, StopReason,
};
use crate::base::{Error, Result};
use crate::models::Model;

/// An answer that is being written. Dropping it stops the work and frees its KV cache.
///
/// It serialises as its [`Answer`].
#[derive(Serialize)]
pub struct Generation {
    /// As far as the caller has seen it.
    #[serde(flatten)]
    answer: Answer,
    #[serde(skip)]
    pub(super) engine: Engine,
    /// Its request, until it is stopped.
    #[serde(skip)]
    request: Option<RequestId>,
    #[serde(skip)]
    events: VecDeque<Event>,
    #[serde(skip)]
    has_read_prompt: bool,
}

impl Model {
    /// Starts an answer. The work is done by [`Generation::next`].
    pub fn generate(&self, prompt: impl Into<Prompt>, options: &GenerateOptions) -> Result<Generation> {
        let mut generation = Generation::idle(self);
        generation.restart(prompt.into(), options)?;
        Ok(generation)
    }
}

impl Generation {
    /// One that has no prompt yet.
    pub(crate) fn idle(model: &Model) -> Self {
        let (answer, events) = Default::default();
        Self { answer, engine: Engine::new(model, 1), request: None, events, has_read_prompt: false }
    }

    /// Turns to another prompt, of which only the part that the KV cache lacks will run.
    pub(crate) fn restart(&mut self, prompt: Prompt, options: &GenerateOptions) -> Result<()> {
        let (prompt, settings) = self.engine.model.prepare(prompt, options)?;
        self.start(prompt, &settings, self.engine.model.context())
    }

    pub(super) fn start(&mut self, prompt: Vec<u32>, settings: &Settings, context: usize) -> Result<()> {
        self.stop();
        self.answer = Answer { prompt_tokens: prompt.clone(), ..Answer::default() };
        self.has_read_prompt = false;
        self.request = Some(self.engine.submit_tokens(prompt, settings, context)?);
        // An answer without room for a token has ended already.
        self.events = self.engine.events.drain(..).map(|(_, event)| event).collect();
        self.notice_end();
        Ok(())
    }

    /// Ends the answer where it is, and keeps the KV cache.
    pub(crate) fn stop(&mut self) {
        if let Some(id) = self.request.take() {
            self.engine.cancel(id);
        }
    }

    /// Runs one more chunk of the prompt, of up to 256 tokens. `None` means that all of it has run.
    ///
    /// [`next`](Self::next) runs whatever is left, so this is needed only to show progress or to stop early.
    pub async fn read_prompt(&mut self) -> Result<Option<PromptProgress>> {
        if self.has_read_prompt || self.answer.stop_reason.is_some() {
            return Ok(None);
        }
        match self.next_event().await? {
            Event::Prompt(progress) => {
                self.answer.reused_tokens = progress.reused;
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
                    self.answer.extend(&chunk);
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
            self.answer.stop_string.clone_from(&answer.stop_string);
        }
    }

    /// Runs to the end, and gives the whole answer.
    pub async fn finish(&mut self) -> Result<&str> {
        while self.next().await?.is_some() {}
        Ok(self.text())
    }

    /// The answer so far, with its reasoning, its tool calls and its log-probabilities.
    pub fn answer(&self) -> &Answer {
        &self.answer
    }

    /// Its text.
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
