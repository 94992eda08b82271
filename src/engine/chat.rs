//! A conversation that keeps its KV cache from turn to turn.

use std::ops::ControlFlow;

use serde::Serialize;

use super::{Answer, Chunk, GenerateOptions, Generation, Logprob, PromptProgress, Settings, StopReason};
use crate::base::{Error, Result};
use crate::layers::PROMPT_CHUNK;
use crate::models::Model;
use crate::text::{Message, Reasoning};

/// A conversation. Each turn runs only the tokens that the KV cache does not hold yet.
pub struct Chat {
    model: Model,
    options: GenerateOptions,
    messages: Vec<Message>,
    /// The latest answer, which holds the cache.
    turn: Generation,
}

/// A prompt, without so many of its oldest messages.
struct Fitted {
    forgotten: usize,
    ids: Vec<u32>,
    reasoning: Reasoning,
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
    /// What the model thought before it answered.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    /// The text without that.
    pub content: String,
    /// One for each of `tokens`, if the option `logprobs` is set.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub logprobs: Vec<Logprob>,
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
        if !options.tools.is_empty() {
            return Err(Error::argument(
                "chat",
                "no tools",
                "some; give them to `generate`, with the messages",
            ));
        }
        // Shows at once whether there is a template, and whether a schema is sound.
        self.prepare(vec![Message::user("")].into(), options)?;
        let turn = Generation::idle(self);
        Ok(Chat { model: self.clone(), options: options.clone(), messages: Vec::new(), turn })
    }
}

impl Chat {
    /// The messages that are still in the context, without the system message.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Replaces the conversation. It has to be questions and their answers, in turn.
    pub fn set_messages(&mut self, messages: Vec<Message>) -> Result<()> {
        if !messages
            .chunks(2)
            .all(|turn| matches!(turn, [asked, answer] if asked.role == "user" && answer.is_answer()))
        {
            return Err(Error::argument("chat", "messages of the user and the assistant, in turn", "others"));
        }
        self.messages = messages;
        Ok(())
    }

    /// The system message.
    pub fn system(&self) -> Option<&str> {
        self.options.system.as_deref()
    }

    /// Replaces the system message from the next turn on, unless the chat template refuses it.
    pub fn set_system(&mut self, system: Option<String>) -> Result<()> {
        let options = self.options.clone().system(system);
        self.model.prompt_tokens(vec![Message::user("")], &options)?;
        self.options = options;
        Ok(())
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
        let mut messages = [&self.messages[..], &[Message::user(text)]].concat();
        let forgotten_messages = self.turn.reply_to(&messages, &self.options)?;
        messages.drain(..forgotten_messages);

        let mut flow = ControlFlow::Continue(());
        while flow.is_continue()
            && let Some(progress) = self.turn.read_prompt().await?
        {
            flow = on_prompt(progress);
        }
        while flow.is_continue()
            && let Some(chunk) = self.turn.next().await?
        {
            flow = on_chunk(&chunk);
        }
        self.turn.stop();

        let Answer {
            text,
            prompt_tokens,
            tokens,
            stop_reason,
            reused_tokens,
            reasoning,
            content,
            logprobs,
            ..
        } = self.turn.answer().clone();
        // Some templates refuse an empty answer, so such a turn is left out.
        if text.is_empty() {
            messages.pop();
        } else {
            messages.push(Message::assistant(&content).with_reasoning(&reasoning));
        }
        self.messages = messages;
        Ok(Reply {
            text,
            prompt_tokens,
            tokens,
            stop_reason,
            reused_tokens,
            forgotten_messages,
            reasoning,
            content,
            logprobs,
        })
    }
}

impl Generation {
    /// Turns to the next answer of a conversation. Gives how many of its oldest messages had to be left out.
    pub(crate) fn reply_to(&mut self, messages: &[Message], options: &GenerateOptions) -> Result<usize> {
        let model = self.engine.model.clone();
        // Where memory is too short even for one chunk, the error should be about memory.
        let least = PROMPT_CHUNK.min(model.context());
        let context = self.engine.scheduler.cache.most_tokens(model.context()).max(least);
        let settings = Settings::new(&model, options)?;
        let for_answer = settings.max_tokens.unwrap_or(usize::MAX).min(context / 4);
        let Fitted { forgotten, ids, reasoning } = model.fit(messages, options, context, for_answer)?;
        self.start(ids, &settings.structured(&model, options, Some(reasoning))?, context)?;
        Ok(forgotten)
    }
}

impl Model {
    /// Leaves out whole turns, each of which starts with a message of the user, until the answer has room.
    fn fit(
        &self,
        messages: &[Message],
        options: &GenerateOptions,
        context: usize,
        for_answer: usize,
    ) -> Result<Fitted> {
        let later = (1..messages.len()).filter(|&at| messages[at].role == "user");
        let starts: Vec<usize> = [0].into_iter().chain(later).collect();
        // The turns before the last.
        let turns = starts.len() - 1;
        let keeping = |kept: usize| {
            let forgotten = starts[turns - kept];
            let (ids, reasoning) = self.chat_tokens(messages[forgotten..].to_vec(), options, context)?;
            Ok(Fitted { forgotten, ids, reasoning })
        };
        let within = |turns: usize, most: usize| match keeping(turns) {
            Ok(found) => Ok(Some(found).filter(|found| found.ids.len() <= most)),
            Err(Error::Context { .. }) => Ok(None),
            Err(error) => Err(error),
        };
        if let Some(all) = within(turns, context - for_answer)? {
            return Ok(all);
        }
        // Down to half, as dropping a turn means running the rest again. Bisection finds how many turns fit.
        let mut best = keeping(0)?;
        let (mut fitting, mut too_many) = (0, turns);
        while best.ids.len() <= context / 2 && too_many - fitting > 1 {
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
