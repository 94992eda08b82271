//! What can be done with a loaded model: generate, chat, score and audit.

mod audit;
mod chat;
mod decoding;
mod prompt;
mod runner;
mod sampler;
mod score;
mod settings;

pub use audit::{Audit, LayerAudit};
pub use chat::{Chat, Reply};
pub(crate) use decoding::Decoding;
pub use prompt::Prompt;
pub(crate) use runner::Runner;
use sampler::Sampler;
pub use score::Score;
use serde::Serialize;
pub(crate) use settings::Settings;

use crate::base::options::options;
use crate::base::{Error, Result};
use crate::models::Model;
use crate::text::{StopFilter, TextStream};

/// The tokens that a raw text is continued by, as it may have no end.
const RAW_TOKENS: usize = 256;
/// The tokens that an answer without a limit has room for at first. Its KV cache doubles when they are used up.
const FIRST_ROOM: usize = 256;

options! {
    /// How to generate. What is left as `None` comes from the model's `generation_config.json`.
    pub struct GenerateOptions {
        /// The most tokens in the answer. Failing the model's, it runs to its end token or fills the context, and a
        /// raw text or a list of ids is continued by 256.
        max_tokens: Option<usize> as Into = None,
        /// Divides the logits. 0 always takes the likeliest token.
        temperature: Option<f64> as Into = None,
        /// Samples among this many likeliest tokens; 0 for all. Failing the model's, 50.
        top_k: Option<usize> as Into = None,
        /// Samples among the fewest tokens whose probabilities reach this.
        top_p: Option<f64> as Into = None,
        /// Samples among the tokens whose probability is at least this share of the likeliest one's.
        min_p: Option<f64> as Into = None,
        /// Above 1, makes the tokens that the text already has less likely.
        repetition_penalty: Option<f64> as Into = None,
        /// Makes sampling repeatable. The default is the time.
        seed: Option<u64> as Into = None,
        /// Ends the answer before any of these strings. Without any, the model's `stop_strings` do.
        stop: Vec<String> = Vec::new(),
        /// Continues a text prompt as it is, without the chat template.
        raw: bool = false,
        /// A system message to put first.
        system: Option<String> as Into = None,
    }
}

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
    /// The context is full.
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

/// An answer that is being written. Dropping it stops the work and frees its KV cache.
///
/// It serialises as `text`, `prompt_tokens`, `tokens` and `stop_reason`.
#[derive(Serialize)]
pub struct Generation {
    text: String,
    prompt_tokens: Vec<u32>,
    tokens: Vec<u32>,
    stop_reason: Option<StopReason>,
    #[serde(skip)]
    state: State,
}

struct State {
    decoding: Decoding,
    end_tokens: Vec<u32>,
    /// How many tokens the answer continues.
    before: usize,
    /// `None` for a model without a tokenizer.
    stream: Option<TextStream>,
    stops: StopFilter,
    /// The most tokens, and what to call reaching them.
    limit: (usize, StopReason),
    /// Set while a token is computed, and so left set if that fails or its future is dropped.
    broken: bool,
}

impl Model {
    /// Starts an answer. The work is done by [`Generation::next`].
    pub fn generate(&self, prompt: impl Into<Prompt>, options: &GenerateOptions) -> Result<Generation> {
        let prompt = prompt.into();
        let mut settings = Settings::new(self, options)?;
        if options.raw || matches!(prompt, Prompt::Tokens(_)) {
            settings.max_tokens.get_or_insert(RAW_TOKENS);
        }
        Generation::new(self, self.prompt_tokens(prompt, options)?, &settings, None, self.context())
    }
}

impl Generation {
    fn new(
        model: &Model,
        prompt: Vec<u32>,
        settings: &Settings,
        runner: Option<Runner>,
        context: usize,
    ) -> Result<Self> {
        model.check_ids("generate", &prompt)?;
        // An encoder-decoder's answer does not continue its prompt.
        let start = model.0.network.decoder_start().map(|start| [start]);
        let before = start.as_ref().map_or(&prompt[..], |start| start);
        let room = context - before.len();
        let limit = match settings.max_tokens {
            Some(wanted) if wanted <= room => (wanted, StopReason::Length),
            _ => (room, StopReason::Context),
        };
        let first_room = settings.max_tokens.unwrap_or(FIRST_ROOM).min(room);
        let runner = runner.map_or_else(|| Runner::new(model, before.len() + first_room), Ok)?;
        let state = State {
            decoding: Decoding::new(runner, settings, before)?,
            end_tokens: model.end_tokens(),
            before: before.len(),
            stream: model.tokenizer().ok().map(|tokenizer| tokenizer.stream(before)),
            stops: StopFilter::new(&settings.stop),
            limit,
            broken: false,
        };
        let stop_reason = (limit.0 == 0).then_some(limit.1);
        Ok(Self { text: String::new(), prompt_tokens: prompt, tokens: Vec::new(), stop_reason, state })
    }

    /// Computes one more token. `None` means that the answer has ended.
    ///
    /// An overflow, or logits that are not finite, end it with [`Error::Overflow`] and never with nonsense.
    #[allow(clippy::should_implement_trait, reason = "it is async, as a stream's is")]
    pub async fn next(&mut self) -> Result<Option<Chunk>> {
        if self.stop_reason.is_some() {
            return Ok(None);
        }
        let State { decoding, end_tokens, before, stream, stops, limit, broken } = &mut self.state;
        if std::mem::replace(broken, true) {
            return Err(Error::argument(
                "generate",
                "a running generation",
                "one that failed or was cut off",
            ));
        }
        // This token may be fed too, a step ahead.
        decoding.runner.session.reserve(*before + self.tokens.len() + 1, *before + limit.0)?;
        let token = decoding.next(&self.prompt_tokens, self.tokens.len() + 1 < limit.0).await?;
        let token = Some(token).filter(|token| !end_tokens.contains(token));
        self.tokens.extend(token);

        let ended = if token.is_none() {
            Some(StopReason::Eos)
        } else {
            (self.tokens.len() == limit.0).then_some(limit.1)
        };
        let mut decoded = String::new();
        if let Some(stream) = stream {
            decoded += &token.map_or(Ok(String::new()), |token| stream.push(token))?;
            decoded += &ended.map_or(Ok(String::new()), |_| stream.finish())?;
        }
        let (mut text, stopped) = stops.push(&decoded);
        if !stopped && ended.is_some() {
            text += &stops.finish();
        }
        self.stop_reason = if stopped { Some(StopReason::Stop) } else { ended };
        self.text += &text;
        *broken = false;
        Ok((token.is_some() || !text.is_empty()).then_some(Chunk { text, token }))
    }

    /// Runs to the end, and gives the whole answer.
    pub async fn finish(&mut self) -> Result<&str> {
        while self.next().await?.is_some() {}
        Ok(&self.text)
    }

    /// The answer so far.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The prompt's ids, after the chat template.
    pub fn prompt_tokens(&self) -> &[u32] {
        &self.prompt_tokens
    }

    /// The answer's ids so far, without an end token.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Why the answer ended, once it has.
    pub fn stop_reason(&self) -> Option<StopReason> {
        self.stop_reason
    }
}

impl std::fmt::Debug for Generation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Generation")
            .field("text", &self.text)
            .field("stop_reason", &self.stop_reason)
            .finish()
    }
}
