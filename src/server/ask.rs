//! The one request that every API which generates is translated to.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::response::sse::Event;
use serde_json::{Number, Value, json};

use super::fields::Fields;
use super::state::{Served, now};
use super::turns::arrange;
use super::{ApiError, ApiResult};
use crate::engine::{Answer, Chunk, GenerateOptions, Prompt, Settings, StopReason};
use crate::models::Model;
use crate::text::Message;

/// The most answers to one request.
const MAX_CHOICES: usize = 64;
const MAX_STOPS: usize = 32;
const MAX_STOP_BYTES: usize = 256;

pub(super) struct Ask {
    pub model: Model,
    pub prompts: Vec<Prompt>,
    pub options: GenerateOptions,
    /// How many answers each prompt gets.
    pub choices: usize,
    pub streams: bool,
}

/// What every response starts with.
pub(super) struct Head {
    pub id: String,
    pub created: u64,
    pub model: String,
}

/// One API's way to read a request, and to write its answers: whole, or as events. An index counts all its answers.
pub(super) trait Api: Sized + Send + 'static {
    /// Takes the parameters that are its own.
    fn read(fields: &mut Fields, ask: &mut Ask, head: Head) -> ApiResult<Self>;
    /// Sees each chunk first, whether it streams or not.
    fn note(&mut self, _chunk: &Chunk) {}
    fn whole(&mut self, answers: &[Answer]) -> Value;

    /// `prompt_tokens` are those of the first prompt.
    fn start(&mut self, answers: usize, prompt_tokens: usize) -> Vec<Event>;
    fn chunk(&mut self, index: usize, chunk: &Chunk) -> Vec<Event>;
    fn finish(&mut self, index: usize, answer: &Answer) -> Vec<Event>;
    /// Comes after all have finished.
    fn end(&mut self, _answers: &[Answer]) -> Vec<Event> {
        Vec::new()
    }
    fn fail(&mut self, error: &ApiError) -> Event {
        data(&error.to_json())
    }
}

pub(super) fn data(value: &Value) -> Event {
    Event::default().data(value.to_string())
}

/// An event that is named after its `type`.
pub(super) fn named(value: &Value) -> Event {
    Event::default().event(value["type"].as_str().unwrap_or_default()).data(value.to_string())
}

pub(super) fn is_cut_off(answer: &Answer) -> bool {
    matches!(answer.stop_reason, Some(StopReason::Length | StopReason::Context))
}

/// OpenAI's count of tokens. A prompt counts once for all its `choices`.
pub(super) fn usage(answers: &[Answer], choices: usize) -> Value {
    let prompt: usize = answers.iter().step_by(choices).map(|answer| answer.prompt_tokens.len()).sum();
    let cached: usize = answers.iter().step_by(choices).map(|answer| answer.reused_tokens).sum();
    let written: usize = answers.iter().map(|answer| answer.tokens.len()).sum();
    json!({
        "prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written,
        "prompt_tokens_details": { "cached_tokens": cached },
    })
}

impl Ask {
    pub fn read<A: Api>(served: &Served, mut fields: Fields) -> ApiResult<(Self, A)> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let (name, model) = served.choose(&mut fields, "generate", Model::generates)?;
        let streams = fields.take("stream")?.unwrap_or(false);
        let mut ask =
            Self { model, prompts: Vec::new(), options: GenerateOptions::default(), choices: 1, streams };
        ask.read_sampling(&mut fields)?;
        let id = format!(
            "{:x}{:x}{:08x}",
            served.since,
            std::process::id(),
            COUNT.fetch_add(1, Ordering::Relaxed)
        );
        let api = A::read(&mut fields, &mut ask, Head { id, created: now(), model: name })?;
        // These are for a provider's books, caches and speed.
        fields.ignore(&[
            "user",
            "metadata",
            "store",
            "service_tier",
            "safety_identifier",
            "prompt_cache_key",
            "prompt_cache_retention",
            "cache_prompt",
            "cache_control",
            "prediction",
            "keep_alive",
            "client_metadata",
        ]);
        fields.finish()?;
        Ok((ask, api))
    }

    fn read_sampling(&mut self, fields: &mut Fields) -> ApiResult<()> {
        let options = &mut self.options;
        options.temperature = fields.take("temperature")?;
        options.top_p = fields.take("top_p")?;
        options.min_p = fields.take("min_p")?;
        // Other servers turn top-k off with -1.
        options.top_k = fields.take("top_k")?.map(|k: i64| k.max(0) as usize);
        options.repetition_penalty = fields.take("repetition_penalty")?.or(fields.take("repeat_penalty")?);
        options.presence_penalty = fields.take("presence_penalty")?.unwrap_or(0.0);
        options.frequency_penalty = fields.take("frequency_penalty")?.unwrap_or(0.0);
        options.logit_bias = fields.take::<BTreeMap<u32, f64>>("logit_bias")?.unwrap_or_default();
        let whole = |seed: Number| {
            seed.as_i128().ok_or_else(|| ApiError::invalid("seed", "it is not a whole number"))
        };
        options.seed = fields.take("seed")?.map(whole).transpose()?.map(|seed| seed as u64);
        options.template_vars = fields.take("chat_template_kwargs")?.unwrap_or_default();
        let think = options.template_vars.get("enable_thinking").and_then(Value::as_bool);
        self.let_think(think);
        Ok(())
    }

    /// A request only allows reasoning, so that is no error with a model that has none.
    pub fn let_think(&mut self, think: Option<bool>) {
        self.options.think = think.filter(|_| self.model.reasons()).or(self.options.think);
    }

    pub fn read_effort(&mut self, fields: &mut Fields, key: &str) -> ApiResult<()> {
        let effort: Option<String> = fields.take(key)?;
        self.let_think(effort.as_deref().map(|effort| !["none", "minimal"].contains(&effort)));
        Ok(())
    }

    pub fn read_stops(&mut self, fields: &mut Fields, key: &str) -> ApiResult<()> {
        self.options.stop = fields.list(key)?;
        let stops = &self.options.stop;
        if stops.len() > MAX_STOPS || stops.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
            return Err(
                fields.invalid(key, format!("the limit is {MAX_STOPS} strings of {MAX_STOP_BYTES} bytes"))
            );
        }
        Ok(())
    }

    /// Reads OpenAI's `response_format`, whose schema may also lie in the format itself.
    pub fn read_format(&mut self, fields: &mut Fields, key: &str) -> ApiResult<()> {
        let Some(mut format) = fields.take::<Value>(key)? else { return Ok(()) };
        let schema = ["/json_schema/schema", "/schema"]
            .into_iter()
            .find_map(|path| format.pointer_mut(path).map(Value::take));
        self.options.schema = match (format["type"].as_str(), schema) {
            (Some("text"), None) => None,
            (Some("json_object"), None) => Some(json!({ "type": "object" })),
            (Some("json_object" | "json_schema"), Some(schema)) => Some(schema),
            _ => {
                return Err(
                    fields.invalid(key, "expected the type text, json_object, or json_schema with a schema")
                );
            }
        };
        Ok(())
    }

    pub fn read_tools(&mut self, fields: &mut Fields) -> ApiResult<()> {
        let options = &mut self.options;
        options.tools = fields.take("tools")?.unwrap_or_default();
        options.parallel_tool_calls = fields.take("parallel_tool_calls")?.unwrap_or(true);
        if let Some(choice) = fields.take("tool_choice")? {
            options.tool_choice = choice;
        }
        Ok(())
    }

    pub fn set_messages(&mut self, key: &str, messages: Vec<Message>) -> ApiResult<()> {
        let messages = arrange(&self.model, messages).map_err(|cause| ApiError::invalid(key, cause))?;
        if messages.is_empty() {
            return Err(ApiError::invalid(key, "there are no messages"));
        }
        self.prompts = vec![messages.into()];
        Ok(())
    }

    /// The prompt and the settings of each answer.
    pub fn prepare(mut self) -> ApiResult<Vec<(Vec<u32>, Settings)>> {
        if !(1..=MAX_CHOICES).contains(&self.prompts.len().saturating_mul(self.choices)) {
            return Err(ApiError::invalid(
                "n",
                format!("a request has from 1 to {MAX_CHOICES} answers in all"),
            ));
        }
        // These would mean nothing to a model that is greedy by default.
        let GenerateOptions { temperature, top_p, top_k, min_p, .. } = self.options;
        let wants_sampling =
            self.choices > 1 || top_p.is_some_and(|p| p < 1.0) || top_k.is_some() || min_p.is_some();
        if temperature.is_none() && wants_sampling && !self.model.defaults().file.flag("do_sample")? {
            self.options.temperature = Some(1.0);
        }
        let mut sequences = Vec::new();
        for prompt in self.prompts {
            let (tokens, settings) = self.model.prepare(prompt, &self.options)?;
            for choice in 0..self.choices as u64 {
                let seed = settings.seed.map(|seed| seed.wrapping_add(choice << 32));
                // Clients ask for far more tokens than they expect, and cannot know what memory allows.
                sequences.push((tokens.clone(), Settings { seed, may_end_early: true, ..settings.clone() }));
            }
        }
        Ok(sequences)
    }
}
