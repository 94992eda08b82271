//! An answer, and how it is written from tokens.

use serde::Serialize;

use super::Settings;
use crate::base::Result;
use crate::models::Model;
use crate::text::{StopFilter, TextStream};

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum StopReason {
    /// The model gave an end token.
    Eos,
    /// It has the most tokens that were asked for.
    Length,
    /// It reached a stop string.
    Stop,
    /// The context is full, or the memory for it.
    Context,
}

/// The next piece of an answer.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Chunk {
    /// Whole characters, and perhaps none: half a character, or what may begin a stop string, waits.
    pub text: String,
    /// The token that was generated. `None` if this only brings text that had been waiting.
    pub token: Option<u32>,
}

/// The answer to one prompt. It serialises as `text`, `prompt_tokens`, `tokens` and `stop_reason`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Answer {
    /// What the model wrote.
    pub text: String,
    /// The prompt's ids, after the chat template.
    pub prompt_tokens: Vec<u32>,
    /// The answer's ids, without an end token.
    pub tokens: Vec<u32>,
    /// `None` if it was cancelled.
    pub stop_reason: Option<StopReason>,
    /// How many of the prompt's tokens the KV cache already held.
    #[serde(skip)]
    pub reused_tokens: usize,
}

/// Turns tokens into text, and decides when an answer has ended.
pub(super) struct Writer {
    pub answer: Answer,
    end_tokens: Vec<u32>,
    /// `None` for a model without a tokenizer.
    stream: Option<TextStream>,
    stops: StopFilter,
    /// The most tokens, and what to call reaching them.
    limit: (usize, StopReason),
}

impl Writer {
    /// `before` is the text that the answer continues.
    pub fn new(
        model: &Model,
        prompt: Vec<u32>,
        before: &[u32],
        settings: &Settings,
        limit: (usize, StopReason),
    ) -> Self {
        let stop_reason = (limit.0 == 0).then_some(limit.1);
        Self {
            answer: Answer { prompt_tokens: prompt, stop_reason, ..Answer::default() },
            end_tokens: settings.end_tokens.clone(),
            stream: model.tokenizer().ok().map(|tokenizer| tokenizer.stream(before)),
            stops: StopFilter::new(&settings.stop),
            limit,
        }
    }

    pub fn max_tokens(&self) -> usize {
        self.limit.0
    }

    pub fn has_ended(&self) -> bool {
        self.answer.stop_reason.is_some()
    }

    pub fn into_answer(self) -> Answer {
        self.answer
    }

    /// Takes the next token. An end token gives a chunk only if some text was waiting.
    pub fn push(&mut self, token: u32) -> Result<Option<Chunk>> {
        let token = Some(token).filter(|token| !self.end_tokens.contains(token));
        self.answer.tokens.extend(token);
        let ended = match token {
            None => Some(StopReason::Eos),
            Some(_) => (self.answer.tokens.len() == self.limit.0).then_some(self.limit.1),
        };
        let mut decoded = String::new();
        if let Some(stream) = &mut self.stream {
            if let Some(token) = token {
                decoded += &stream.push(token)?;
            }
            if ended.is_some() {
                decoded += &stream.finish()?;
            }
        }
        let (mut text, stopped) = self.stops.push(&decoded);
        if !stopped && ended.is_some() {
            text += &self.stops.finish();
        }
        self.answer.stop_reason = if stopped { Some(StopReason::Stop) } else { ended };
        self.answer.text += &text;
        Ok((token.is_some() || !text.is_empty()).then_some(Chunk { text, token }))
    }
}
