//! `/v1/chat/completions`.

use axum::response::sse::Event;
use serde_json::{Value, json};

use super::ApiResult;
use super::ask::{Api, Ask, Head, data, is_cut_off, usage};
use super::fields::Fields;
use crate::engine::{Answer, Chunk, Logprob};
use crate::text::ToolCall;

pub(super) struct Chat {
    head: Head,
    choices: usize,
    has_logprobs: bool,
    streams_usage: bool,
    /// How many calls each answer has streamed.
    calls: Vec<usize>,
}

/// Whether a stream ends with the count of tokens.
pub(super) fn read_stream_options(fields: &mut Fields) -> ApiResult<bool> {
    let read = |options: &mut Fields| {
        options.ignore(&["include_obfuscation", "continuous_usage_stats"]);
        options.take("include_usage")
    };
    Ok(fields.within("stream_options", read)?.flatten().unwrap_or(false))
}

pub(super) fn logprob_json(logprob: &Logprob) -> Value {
    let own =
        |found: &Logprob| json!({ "token": found.text, "logprob": found.logprob, "bytes": found.bytes });
    let mut value = own(logprob);
    value["top_logprobs"] = logprob.top.iter().map(own).collect();
    value
}

fn call_json(call: &ToolCall) -> Value {
    json!({ "id": call.id, "type": "function", "function": { "name": call.name, "arguments": call.arguments } })
}

fn finish_reason(answer: &Answer) -> &'static str {
    match (is_cut_off(answer), answer.tool_calls.is_empty()) {
        (true, _) => "length",
        (false, true) => "stop",
        (false, false) => "tool_calls",
    }
}

impl Chat {
    fn object(&self, kind: &str, choices: Vec<Value>) -> Value {
        let Head { id, created, model } = &self.head;
        json!({ "id": format!("chatcmpl-{id}"), "object": kind, "created": created, "model": model, "choices": choices })
    }

    fn logprobs(&self, logprobs: &[Logprob]) -> Option<Value> {
        self.has_logprobs.then(|| json!({ "content": logprobs.iter().map(logprob_json).collect::<Value>() }))
    }

    fn delta(
        &self,
        index: usize,
        delta: Value,
        logprobs: Option<Value>,
        finish_reason: Option<&str>,
    ) -> Event {
        let choice =
            json!({ "index": index, "delta": delta, "logprobs": logprobs, "finish_reason": finish_reason });
        data(&self.object("chat.completion.chunk", vec![choice]))
    }
}

impl Api for Chat {
    fn read(fields: &mut Fields, ask: &mut Ask, head: Head) -> ApiResult<Self> {
        ask.set_messages("messages", fields.require("messages")?)?;
        ask.choices = fields.take("n")?.unwrap_or(1);
        ask.options.max_tokens = fields.take("max_completion_tokens")?.or(fields.take("max_tokens")?);
        ask.options.continue_final_message = fields.take("continue_final_message")?.unwrap_or(false);
        fields.only("add_generation_prompt", !ask.options.continue_final_message)?;
        ask.read_stops(fields, "stop")?;
        ask.read_format(fields, "response_format")?;
        ask.read_tools(fields)?;
        ask.read_effort(fields, "reasoning_effort")?;
        let (has_logprobs, alternatives) =
            (fields.take("logprobs")?.unwrap_or(false), fields.take("top_logprobs")?.unwrap_or(0));
        if alternatives > 0 && !has_logprobs {
            return Err(fields.invalid("top_logprobs", "it needs `logprobs` to be true"));
        }
        ask.options.logprobs = has_logprobs.then_some(alternatives);
        fields.only("modalities", ["text"])?;
        fields.only("verbosity", "medium")?;
        Ok(Self {
            head,
            choices: ask.choices,
            has_logprobs,
            streams_usage: read_stream_options(fields)?,
            calls: Vec::new(),
        })
    }

    fn whole(&mut self, answers: &[Answer]) -> Value {
        let choice = |(index, answer): (usize, &Answer)| {
            let content =
                Some(&answer.content).filter(|content| !content.is_empty() || answer.tool_calls.is_empty());
            let mut message = json!({ "role": "assistant", "content": content });
            if !answer.reasoning.is_empty() {
                message["reasoning_content"] = answer.reasoning.as_str().into();
            }
            if !answer.tool_calls.is_empty() {
                message["tool_calls"] = answer.tool_calls.iter().map(call_json).collect();
            }
            let logprobs = self.logprobs(&answer.logprobs);
            json!({ "index": index, "message": message, "logprobs": logprobs, "finish_reason": finish_reason(answer) })
        };
        let mut object = self.object("chat.completion", answers.iter().enumerate().map(choice).collect());
        object["usage"] = usage(answers, self.choices);
        object
    }

    fn start(&mut self, answers: usize, _: usize) -> Vec<Event> {
        self.calls = vec![0; answers];
        (0..answers)
            .map(|index| self.delta(index, json!({ "role": "assistant", "content": "" }), None, None))
            .collect()
    }

    fn chunk(&mut self, index: usize, chunk: &Chunk) -> Vec<Event> {
        let mut delta = json!({});
        for (key, text) in [("reasoning_content", &chunk.reasoning), ("content", &chunk.content)] {
            if !text.is_empty() {
                delta[key] = text.as_str().into();
            }
        }
        if !chunk.tool_calls.is_empty() {
            let numbered = |call| {
                let mut call = call_json(call);
                call["index"] = self.calls[index].into();
                self.calls[index] += 1;
                call
            };
            delta["tool_calls"] = chunk.tool_calls.iter().map(numbered).collect();
        }
        if delta == json!({}) && chunk.logprob.is_none() {
            return Vec::new();
        }
        vec![self.delta(index, delta, self.logprobs(chunk.logprob.as_slice()), None)]
    }

    fn finish(&mut self, index: usize, answer: &Answer) -> Vec<Event> {
        vec![self.delta(index, json!({}), None, Some(finish_reason(answer)))]
    }

    fn end(&mut self, answers: &[Answer]) -> Vec<Event> {
        let object = self.object("chat.completion.chunk", Vec::new());
        end_of_stream(object, self.streams_usage.then(|| usage(answers, self.choices)))
    }
}

/// `object` is an event without choices.
pub(super) fn end_of_stream(mut object: Value, usage: Option<Value>) -> Vec<Event> {
    let usage = usage.map(|usage| {
        object["usage"] = usage;
        data(&object)
    });
    usage.into_iter().chain([Event::default().data("[DONE]")]).collect()
}
