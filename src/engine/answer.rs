//! An answer, and how it is written from tokens.

use std::sync::atomic::{AtomicU32, Ordering};

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{Logprob, Settings};
use crate::base::Result;
use crate::base::threefry::random_bits;
use crate::models::Model;
use crate::text::{Message, Parts, Splitter, StopFilter, TextStream, Tokenizer, ToolCall};

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum StopReason {
    /// The model gave an end token, or all that its schema or its one tool call allows.
    Eos,
    /// It has the most tokens that were asked for.
    Length,
    /// It reached a stop string.
    Stop,
    /// The context is full, or the memory for it.
    Context,
}

/// The next piece of an answer.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Chunk {
    /// Whole characters, and perhaps none: half a character, or what may begin a stop string, waits.
    pub text: String,
    /// The token that was generated. `None` if this only brings text that had been waiting.
    pub token: Option<u32>,
    /// More of the answer's [`reasoning`](Answer::reasoning). What may begin a tag waits for this and the next.
    pub reasoning: String,
    /// More of its [`content`](Answer::content).
    pub content: String,
    /// The calls that have just become whole.
    pub tool_calls: Vec<ToolCall>,
    /// That of `token`, if the option `logprobs` is set.
    pub logprob: Option<Logprob>,
}

/// The answer to one prompt. It serialises as `text`, `prompt_tokens`, `tokens` and `stop_reason`, and then as those of
/// `reasoning`, `content`, `tool_calls` and `logprobs` that say more than the text does.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Answer {
    /// All that the model wrote.
    pub text: String,
    /// The prompt's ids, after the chat template.
    pub prompt_tokens: Vec<u32>,
    /// The answer's ids, without an end token.
    pub tokens: Vec<u32>,
    /// `None` if it was cancelled.
    pub stop_reason: Option<StopReason>,
    /// The stop string that it reached, if any.
    pub stop_string: Option<String>,
    /// How many of the prompt's tokens the KV cache already held.
    pub reused_tokens: usize,
    /// What the model thought before it answered, without the tags around that.
    pub reasoning: String,
    /// The text without its reasoning and its tool calls.
    pub content: String,
    /// The tools that the model wants run.
    pub tool_calls: Vec<ToolCall>,
    /// One for each of `tokens`, if the option `logprobs` is set.
    pub logprobs: Vec<Logprob>,
}

impl Answer {
    /// The answer as a turn of the next prompt.
    pub fn to_message(&self) -> Message {
        let message = Message::assistant(&self.content).with_reasoning(&self.reasoning);
        self.tool_calls.iter().fold(message, Message::with_tool_call)
    }

    pub(super) fn extend(&mut self, chunk: &Chunk) {
        self.text += &chunk.text;
        self.tokens.extend(chunk.token);
        self.reasoning += &chunk.reasoning;
        self.content += &chunk.content;
        self.tool_calls.extend_from_slice(&chunk.tool_calls);
        self.logprobs.extend(chunk.logprob.clone());
    }
}

impl Serialize for Answer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("text", &self.text)?;
        map.serialize_entry("prompt_tokens", &self.prompt_tokens)?;
        map.serialize_entry("tokens", &self.tokens)?;
        map.serialize_entry("stop_reason", &self.stop_reason)?;
        if !self.reasoning.is_empty() {
            map.serialize_entry("reasoning", &self.reasoning)?;
        }
        if self.content != self.text {
            map.serialize_entry("content", &self.content)?;
        }
        if !self.tool_calls.is_empty() {
            map.serialize_entry("tool_calls", &self.tool_calls)?;
        }
        if !self.logprobs.is_empty() {
            map.serialize_entry("logprobs", &self.logprobs)?;
        }
        map.end()
    }
}

/// Turns tokens into text, and decides when an answer has ended.
pub(super) struct Writer {
    pub answer: Answer,
    end_tokens: Vec<u32>,
    /// `None` for a model without a tokenizer.
    stream: Option<TextStream>,
    /// Set if the special tokens that mark reasoning and calls are part of the text.
    markers: Option<Tokenizer>,
    stops: StopFilter,
    splitter: Splitter,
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
            markers: model.tokenizer().ok().filter(|_| settings.shows_markers).cloned(),
            stops: StopFilter::new(&settings.stop),
            splitter: settings.splitter.clone(),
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

    /// Takes the next token, which `is_last` if its grammar allows no other. An end token gives a chunk only if
    /// something was waiting.
    pub fn push(&mut self, token: u32, is_last: bool, logprob: Option<Logprob>) -> Result<Option<Chunk>> {
        let token = Some(token).filter(|token| !self.end_tokens.contains(token));
        let mut ended = match token.is_none() || is_last {
            true => Some(StopReason::Eos),
            false => (self.answer.tokens.len() + 1 == self.limit.0).then_some(self.limit.1),
        };
        let mut decoded = String::new();
        if let Some(stream) = &mut self.stream {
            if let Some(token) = token {
                decoded += &stream.push(token)?;
                decoded.extend(self.markers.as_ref().and_then(|tokenizer| tokenizer.marker(token)));
            }
            if ended.is_some() {
                decoded += &stream.finish()?;
            }
        }
        let (mut text, stopped) = self.stops.push(&decoded);
        if stopped {
            ended = Some(StopReason::Stop);
            self.answer.stop_string = self.stops.met.clone();
        } else if ended.is_some() {
            text += &self.stops.finish();
        }
        let Parts { reasoning, content, calls } = self.splitter.push(&text, ended.is_some());
        self.answer.stop_reason =
            if self.splitter.is_done() && !stopped { Some(StopReason::Eos) } else { ended };
        let call = |(name, arguments): (String, Value)| ToolCall {
            id: new_call_id(),
            name,
            arguments: arguments.to_string(),
        };
        let tool_calls: Vec<_> = calls.into_iter().map(call).collect();
        let is_empty = token.is_none()
            && tool_calls.is_empty()
            && [&text, &reasoning, &content].iter().all(|part| part.is_empty());
        let chunk = Chunk { text, token, reasoning, content, tool_calls, logprob: token.and(logprob) };
        self.answer.extend(&chunk);
        Ok((!is_empty).then_some(chunk))
    }
}

/// Nine letters and digits, as Mistral's templates demand.
fn new_call_id() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let now = web_time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
    let bits = random_bits([now as u32, (now >> 32) as u32], 0, COUNT.fetch_add(1, Ordering::Relaxed));
    let number = u64::from(bits[0]) << 32 | u64::from(bits[1]);
    (0..9).filter_map(|place| char::from_digit((number >> (5 * place)) as u32 % 32, 32)).collect()
}
