//! A conversation that keeps its KV cache from turn to turn.

use std::ops::ControlFlow;

use serde::Serialize;

use super::{Answer, Chunk, Engine, Event, GenerateOptions, PromptProgress, RequestId, Settings, StopReason};
use crate::base::{Error, Result};
use crate::layers::PROMPT_CHUNK;
use crate::models::Model;
use crate::text::Message;

/// A conversation. Each turn runs only the tokens that the KV cache does not hold yet.
pub struct Chat {
    model: Model,
    options: GenerateOptions,
    settings: Settings,
    messages: Vec<Message>,
    engine: Engine,
    /// The latest turn's request. It is still in the engine if that turn failed or was dropped.
    request: Option<RequestId>,
}

/// One answer in a [`Chat`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Reply {
    /// The answer.
    pub text: String,
    /// The ids of the whole conversation before it.
    pub prompt_tokens: Vec<u32>,
    /// Its own ids.
    pub tokens: Vec<u32>,
    /// `None` if the caller cut it short.
    pub stop_reason: Option<StopReason>,
    /// How many of the prompt's tokens came from the cache.
    pub reused_tokens: usize,
    /// How many of the oldest messages were dropped to make room for it.
    pub forgotten_messages: usize,
}

impl Model {
    /// Starts a conversation. Its context is the model's, as far as the device's memory allows, and its KV cache
    /// grows with it.
    pub fn chat(&self, options: &GenerateOptions) -> Result<Chat> {
        self.expect_generator("chat")?;
        if self.has_encoder() {
            return Err(Error::argument(
                "chat",
                "a decoder-only model",
                "an encoder-decoder; use `generate`",
            ));
        }
        // Shows at once whether there is a template.
        self.prompt_tokens(vec![Message::user("")], options)?;
        let settings = Settings::new(self, options)?;
        Ok(Chat {
            model: self.clone(),
            options: options.clone(),
            settings,
            messages: Vec::new(),
            engine: Engine::new(self, 1),
            request: None,
        })
    }
}

impl Chat {
    /// The messages that are still in the context, without the system message.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Answers `text`, passing each chunk to `on_chunk`, which may cut the answer short. The oldest turns are
    /// dropped if it would lack room. After an error the conversation is as it was.
    pub async fn send(
        &mut self,
        text: &str,
        on_chunk: impl FnMut(&Chunk) -> ControlFlow<()>,
    ) -> Result<Reply> {
        self.send_with_progress(text, |_| ControlFlow::Continue(()), on_chunk).await
    }

    /// As [`send`](Self::send), and tells `on_prompt` of each chunk of the prompt that has run. If it breaks, the
    /// reply is empty and the turn is left out of the conversation.
    pub async fn send_with_progress(
        &mut self,
        text: &str,
        mut on_prompt: impl FnMut(PromptProgress) -> ControlFlow<()>,
        mut on_chunk: impl FnMut(&Chunk) -> ControlFlow<()>,
    ) -> Result<Reply> {
        if let Some(earlier) = self.request.take() {
            self.engine.cancel(earlier);
        }
        // Where memory is too short even for one chunk, the error should be about memory.
        let least = PROMPT_CHUNK.min(self.model.context());
        let context = self.engine.scheduler.cache.most_tokens(self.model.context()).max(least);
        let (mut messages, prompt) = self.fit(Message::user(text), context)?;
        let mut answer = Answer { prompt_tokens: prompt.clone(), ..Answer::default() };
        let id = self.engine.submit_tokens(prompt, &self.settings, context)?;
        self.request = Some(id);

        let mut flow = ControlFlow::Continue(());
        while flow.is_continue() && !self.engine.is_idle() {
            for (_, event) in self.engine.step().await? {
                match event {
                    Event::Prompt(progress) => flow = on_prompt(progress),
                    // The caller has stopped before the first token, which came with the end of the prompt.
                    _ if flow.is_break() && answer.tokens.is_empty() => break,
                    Event::Chunk(chunk) => {
                        answer.text += &chunk.text;
                        answer.tokens.extend(chunk.token);
                        flow = on_chunk(&chunk);
                    }
                    Event::Finished(whole) => answer = whole,
                    Event::Failed(error) => return Err(error),
                }
            }
        }
        if let Some(cut) = self.engine.cancel(id) {
            answer.reused_tokens = cut.reused_tokens;
        }

        let Answer { text, prompt_tokens, tokens, stop_reason, reused_tokens } = answer;
        let forgotten_messages = self.messages.len() + 1 - messages.len();
        // Some templates refuse an empty answer, so such a turn is left out.
        if text.is_empty() {
            messages.pop();
        } else {
            messages.push(Message::assistant(&text));
        }
        self.messages = messages;
        Ok(Reply { text, prompt_tokens, tokens, stop_reason, reused_tokens, forgotten_messages })
    }

    /// The messages to keep, with `question` last, and their ids.
    fn fit(&self, question: Message, context: usize) -> Result<(Vec<Message>, Vec<u32>)> {
        let turns = self.messages.len() / 2;
        let keeping = |turns: usize| {
            let kept = &self.messages[self.messages.len() - 2 * turns..];
            let messages = [kept, std::slice::from_ref(&question)].concat();
            let ids = self.model.chat_tokens(messages.clone(), &self.options, context)?;
            Ok((messages, ids))
        };
        let within = |turns: usize, most: usize| match keeping(turns) {
            Ok(found) => Ok(Some(found).filter(|(_, ids)| ids.len() <= most)),
            Err(Error::Context { .. }) => Ok(None),
            Err(error) => Err(error),
        };
        let for_answer = self.settings.max_tokens.unwrap_or(usize::MAX).min(context / 4);
        if let Some(all) = within(turns, context - for_answer)? {
            return Ok(all);
        }
        // Down to half, as dropping a turn means running the rest again. Bisection finds how many turns fit.
        let mut best = keeping(0)?;
        let (mut fitting, mut too_many) = (0, turns);
        while best.1.len() <= context / 2 && too_many - fitting > 1 {
            let middle = fitting.midpoint(too_many);
            match within(middle, context / 2)? {
                Some(found) => (fitting, best) = (middle, found),
                None => too_many = middle,
            }
        }
        Ok(best)
    }
}

impl std::fmt::Debug for Chat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Chat").field("messages", &self.messages).finish()
    }
}
