//! A conversation that keeps its KV cache from turn to turn.

use std::ops::ControlFlow;

use serde::Serialize;

use super::{Chunk, GenerateOptions, Generation, Runner, Settings, StopReason};
use crate::base::{Error, Result};
use crate::models::Model;
use crate::text::Message;

/// The context of a conversation when none was asked for, since its whole cache is allocated at the start.
const DEFAULT_CONTEXT: usize = 4096;

/// A conversation. Each turn runs only the tokens that the KV cache does not hold yet.
pub struct Chat {
    model: Model,
    options: GenerateOptions,
    settings: Settings,
    messages: Vec<Message>,
    runner: Option<Runner>,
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
    /// Starts a conversation. Its context is [`LoadOptions::context`](crate::LoadOptions::context), or else at
    /// most 4,096 tokens.
    pub fn chat(&self, options: &GenerateOptions) -> Result<Chat> {
        if self.0.network.decoder_start().is_some() {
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
            runner: None,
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
        mut on_chunk: impl FnMut(&Chunk) -> ControlFlow<()>,
    ) -> Result<Reply> {
        let model = &self.model;
        let context = model.context().min(model.0.options.context.unwrap_or(DEFAULT_CONTEXT));
        let (mut messages, prompt) = self.fit(Message::user(text), context)?;
        let runner = self.runner.take().map_or_else(|| Runner::new(model, context), Ok)?;
        let mut answer = Generation::new(model, prompt, &self.settings, Some(runner), context)?;
        while let Some(chunk) = answer.next().await?
            && on_chunk(&chunk).is_continue()
        {}
        let Generation { text, prompt_tokens, tokens, stop_reason, state } = answer;
        let (reused_tokens, forgotten_messages) =
            (state.decoding.runner.reused, self.messages.len() + 1 - messages.len());
        // Some templates refuse an empty answer, so such a turn is left out.
        if text.is_empty() {
            messages.pop();
        } else {
            messages.push(Message::assistant(&text));
        }
        (self.messages, self.runner) = (messages, Some(state.decoding.runner));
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
