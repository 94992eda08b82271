//! OpenAI's `/v1/responses`. Nothing is stored, so each request brings its whole conversation.

use axum::response::sse::Event;
use serde_json::{Value, json};

use super::ask::{Api, Ask, Head, is_cut_off, named};
use super::blocks::{Block, Blocks, Change, Kind};
use super::chat::{logprob_json, read_stream_options};
use super::fields::Fields;
use super::namespaces::{Namespaces, joined_name};
use super::{ApiError, ApiResult};
use crate::engine::{Answer, Chunk, ToolChoice};
use crate::text::{Message, ToolCall, text_of};

pub(super) struct Responses {
    head: Head,
    /// What every response repeats of its request.
    echo: Value,
    namespaces: Namespaces,
    blocks: Blocks,
    /// Those of the tokens that have given text, and how many of them have been streamed.
    logprobs: Vec<Value>,
    streamed_logprobs: usize,
    reasoning_tokens: usize,
    events: usize,
}

/// Adds an item. The reasoning, the text and the calls of one answer are several items, and become one message.
fn read_item(item: Value, messages: &mut Vec<Message>) -> Result<(), String> {
    let mut answer_so_far = || messages.pop_if(|last| last.is_answer()).unwrap_or(Message::assistant(""));
    let message = match item["type"].as_str() {
        _ if item.is_string() => Message::user(text_of(&item)?),
        None | Some("message") if item["role"] == "assistant" => {
            let mut message = answer_so_far();
            message.content += &text_of(&item["content"])?;
            message
        }
        None | Some("message") => item.try_into()?,
        Some("reasoning") => answer_so_far().with_reasoning(&text_of(&item["content"])?),
        Some("function_call") => {
            let name = joined_name(&item["namespace"], &item["name"]);
            let call = json!({ "id": item["call_id"], "name": name, "arguments": item["arguments"] });
            answer_so_far().with_tool_call(&ToolCall::read(&call)?)
        }
        Some("function_call_output") => {
            Message::tool(item["call_id"].as_str().unwrap_or_default(), text_of(&item["output"])?)
        }
        Some(other) => return Err(format!("an item of type {other:.40} is not supported")),
    };
    messages.push(message);
    Ok(())
}

impl Responses {
    fn item_id(&self, index: usize) -> String {
        let prefix = match self.blocks.0[index].kind {
            Kind::Reasoning => "rs",
            Kind::Text => "msg",
            Kind::Call { .. } => "fc",
        };
        format!("{prefix}_{}_{index}", self.head.id)
    }

    /// The one part of a block that is no call.
    fn part(&self, kind: &Kind, text: &str) -> Value {
        let logprobs = if text.is_empty() { &[][..] } else { &self.logprobs };
        match kind {
            Kind::Reasoning => json!({ "type": "reasoning_text", "text": text }),
            _ => json!({ "type": "output_text", "text": text, "annotations": [], "logprobs": logprobs }),
        }
    }

    fn item(&self, index: usize, is_whole: bool) -> Value {
        let Block { kind, text } = &self.blocks.0[index];
        let (id, status) = (self.item_id(index), if is_whole { "completed" } else { "in_progress" });
        let content = Vec::from_iter(is_whole.then(|| self.part(kind, text)));
        match kind {
            Kind::Reasoning => json!({ "type": "reasoning", "id": id, "summary": [], "content": content }),
            Kind::Text => {
                json!({ "type": "message", "id": id, "role": "assistant", "status": status, "content": content })
            }
            Kind::Call { id: call_id, name } => {
                let call = json!({
                    "type": "function_call", "id": id, "call_id": call_id, "status": status,
                    "arguments": if is_whole { text } else { "" },
                });
                joined(call, &self.namespaces.split(name))
            }
        }
    }

    /// Without an answer, it is in progress.
    fn response(&self, answer: Option<&Answer>) -> Value {
        let is_cut = answer.is_some_and(is_cut_off);
        let usage = answer.map(|answer| {
            let (read, written) = (answer.prompt_tokens.len(), answer.tokens.len());
            json!({
                "input_tokens": read, "input_tokens_details": { "cached_tokens": answer.reused_tokens },
                "output_tokens": written, "output_tokens_details": { "reasoning_tokens": self.reasoning_tokens },
                "total_tokens": read + written,
            })
        });
        let own = json!({
            "id": format!("resp_{}", self.head.id), "object": "response", "created_at": self.head.created,
            "status": if is_cut { "incomplete" } else if answer.is_some() { "completed" } else { "in_progress" },
            "incomplete_details": is_cut.then(|| json!({ "reason": "max_output_tokens" })), "error": null,
            "model": self.head.model, "store": false, "usage": usage,
            "output": (0..self.blocks.0.len()).map(|index| self.item(index, true)).collect::<Value>(),
        });
        joined(own, &self.echo)
    }

    fn event(&mut self, kind: &str, fields: &Value) -> Event {
        self.events += 1;
        named(&joined(
            json!({ "type": format!("response.{kind}"), "sequence_number": self.events - 1 }),
            fields,
        ))
    }

    fn events(&mut self, changes: Vec<(usize, Change)>) -> Vec<Event> {
        let mut events = Vec::new();
        for (index, change) in changes {
            let Block { kind, text } = &self.blocks.0[index];
            let (stream, key) = match kind {
                Kind::Reasoning => ("reasoning_text", "text"),
                Kind::Text => ("output_text", "text"),
                Kind::Call { .. } => ("function_call_arguments", "arguments"),
            };
            let name = match kind {
                Kind::Call { name, .. } => Some(self.namespaces.split(name)["name"].take()),
                _ => None,
            };
            let mut steps = match change {
                Change::Open => vec![
                    ("output_item.added".to_owned(), json!({ "item": self.item(index, false) })),
                    ("content_part.added".to_owned(), json!({ "part": self.part(kind, "") })),
                ],
                Change::Grow(delta) => {
                    let new =
                        &self.logprobs[std::mem::replace(&mut self.streamed_logprobs, self.logprobs.len())..];
                    vec![(format!("{stream}.delta"), json!({ "delta": delta, "logprobs": new }))]
                }
                Change::Close => vec![
                    (format!("{stream}.done"), json!({ key: text, "name": name, "logprobs": self.logprobs })),
                    ("content_part.done".to_owned(), json!({ "part": self.part(kind, text) })),
                    ("output_item.done".to_owned(), json!({ "item": self.item(index, true) })),
                ],
            };
            steps.retain(|(step, _)| name.is_none() || !step.starts_with("content_part"));
            let place = json!({ "item_id": self.item_id(index), "output_index": index, "content_index": 0 });
            events.extend(steps.into_iter().map(|(step, fields)| self.event(&step, &joined(fields, &place))));
        }
        events
    }
}

/// One object with the members of two.
fn joined(mut first: Value, second: &Value) -> Value {
    for (key, value) in second.as_object().into_iter().flatten() {
        first[key] = value.clone();
    }
    first
}

impl Api for Responses {
    fn read(fields: &mut Fields, ask: &mut Ask, head: Head) -> ApiResult<Self> {
        for key in ["previous_response_id", "conversation"] {
            if fields.take::<Value>(key)?.is_some() {
                return Err(
                    fields.invalid(key, "this server keeps no state; send the whole conversation as `input`")
                );
            }
        }
        let instructions: Option<String> = fields.take("instructions")?;
        let mut messages = Vec::from_iter(instructions.as_ref().map(Message::system));
        for item in fields.list("input")? {
            read_item(item, &mut messages).map_err(|cause| fields.invalid("input", cause))?;
        }
        ask.set_messages("input", messages)?;
        ask.options.max_tokens = fields.take("max_output_tokens")?;
        ask.read_tools(fields)?;
        fields.within("text", |text| {
            text.only("verbosity", "medium")?;
            ask.read_format(text, "format")
        })?;
        fields.within("reasoning", |reasoning| {
            // The reasoning is given whole.
            reasoning.ignore(&["summary", "generate_summary"]);
            ask.read_effort(reasoning, "effort")
        })?;
        let wants_logprobs =
            fields.list::<String>("include")?.iter().any(|name| name == "message.output_text.logprobs");
        ask.options.logprobs =
            fields.take("top_logprobs")?.filter(|&count| count > 0).or(wants_logprobs.then_some(0));
        fields.only("background", false)?;
        fields.only("truncation", "disabled")?;
        read_stream_options(fields)?;

        let options = &ask.options;
        let choice = match &options.tool_choice {
            ToolChoice::Auto => json!("auto"),
            ToolChoice::None => json!("none"),
            ToolChoice::Required => json!("required"),
            ToolChoice::Tool(name) => json!({ "type": "function", "name": name }),
        };
        let echo = json!({
            "instructions": instructions, "tools": options.tools, "tool_choice": choice, "top_p": options.top_p,
            "parallel_tool_calls": options.parallel_tool_calls, "temperature": options.temperature,
            "max_output_tokens": options.max_tokens,
        });
        let namespaces = Namespaces::flatten(&mut ask.options.tools);
        let (blocks, logprobs) = Default::default();
        Ok(Self {
            head,
            echo,
            namespaces,
            blocks,
            logprobs,
            streamed_logprobs: 0,
            reasoning_tokens: 0,
            events: 0,
        })
    }

    fn note(&mut self, chunk: &Chunk) {
        let is_reasoning = !chunk.reasoning.is_empty();
        self.reasoning_tokens += usize::from(is_reasoning);
        self.logprobs.extend(chunk.logprob.iter().filter(|_| !is_reasoning).map(logprob_json));
    }

    fn whole(&mut self, answers: &[Answer]) -> Value {
        self.blocks = Blocks::of(&answers[0]);
        self.response(answers.first())
    }

    fn start(&mut self, _: usize, _: usize) -> Vec<Event> {
        let fields = json!({ "response": self.response(None) });
        vec![self.event("created", &fields), self.event("in_progress", &fields)]
    }

    fn chunk(&mut self, _: usize, chunk: &Chunk) -> Vec<Event> {
        let changes = self.blocks.push(chunk);
        self.events(changes)
    }

    fn finish(&mut self, _: usize, answer: &Answer) -> Vec<Event> {
        let changes = self.blocks.finish();
        let mut events = self.events(changes);
        let kind = if is_cut_off(answer) { "incomplete" } else { "completed" };
        events.push(self.event(kind, &json!({ "response": self.response(Some(answer)) })));
        events
    }

    fn fail(&mut self, error: &ApiError) -> Event {
        let failure =
            json!({ "status": "failed", "error": { "code": "server_error", "message": error.message } });
        self.event("failed", &json!({ "response": joined(self.response(None), &failure) }))
    }
}
