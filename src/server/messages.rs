//! Anthropic's `/v1/messages`.

use std::collections::HashSet;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use axum::response::sse::Event;
use serde_json::{Value, json};

use super::ask::{Api, Ask, Head, is_cut_off, named};
use super::blocks::{Block, Blocks, Change, Kind};
use super::fields::Fields;
use super::state::{Served, Shared};
use super::{ApiError, ApiResult, json_response};
use crate::engine::{Answer, Chunk, ToolChoice};
use crate::text::{Message, ToolCall, text_of};

pub(super) struct Messages {
    head: Head,
    blocks: Blocks,
}

/// A tool's result. That of a search for tools refers to some, which are added to `found`.
fn read_result(block: &Value, found: &mut HashSet<String>) -> Result<Message, String> {
    let mut content = block["content"].clone();
    for part in content.as_array_mut().into_iter().flatten().filter(|part| part["type"] == "tool_reference") {
        let name = part["tool_name"].as_str().unwrap_or_default().to_owned();
        *part = json!({ "text": format!("The tool {name} can now be used.") });
        found.insert(name);
    }
    let sign = if block["is_error"] == true { "Error: " } else { "" };
    let id = block["tool_use_id"].as_str().unwrap_or_default();
    Ok(Message::tool(id, sign.to_owned() + &text_of(&content)?))
}

/// Adds one of its turns. The results of tools, which it has in the user's turn, become messages of their own.
fn read_turn(turn: &Value, messages: &mut Vec<Message>, found: &mut HashSet<String>) -> Result<(), String> {
    let role = turn["role"].as_str().ok_or("a message has no `role`")?;
    let Some(blocks) = turn["content"].as_array() else {
        messages.push(Message::new(role, turn["content"].as_str().ok_or("a message has no `content`")?));
        return Ok(());
    };
    let (mut message, mut texts, mut reasoning) = (Message::new(role, ""), Vec::new(), String::new());
    let earlier = messages.len();
    for block in blocks {
        match block["type"].as_str() {
            Some("thinking") => reasoning += block["thinking"].as_str().unwrap_or_default(),
            Some("redacted_thinking") => {}
            Some("tool_use") => {
                let call = json!({ "id": block["id"], "name": block["name"], "arguments": block["input"] });
                message = message.with_tool_call(&ToolCall::read(&call)?);
            }
            Some("tool_result") => messages.push(read_result(block, found)?),
            _ => texts.push(block.clone()),
        }
    }
    if !texts.is_empty() || messages.len() == earlier {
        message.content = text_of(&texts.into())?;
        messages.push(message.with_reasoning(&reasoning));
    }
    Ok(())
}

/// The model is told of a deferred tool only once that has been `found`.
fn read_tools(fields: &mut Fields, ask: &mut Ask, found: &HashSet<String>) -> ApiResult<()> {
    for tool in fields.take::<Vec<Value>>("tools")?.unwrap_or_default() {
        if tool["defer_loading"] == true && !tool["name"].as_str().is_some_and(|name| found.contains(name)) {
            continue;
        }
        let kind = tool["type"].as_str().filter(|&kind| kind != "custom").unwrap_or("function");
        ask.options.tools.push(json!({
            "type": kind, "name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"],
            "strict": tool["strict"],
        }));
    }
    let read_choice = |choice: &mut Fields| {
        ask.options.parallel_tool_calls = choice.take("disable_parallel_tool_use")? != Some(true);
        ask.options.tool_choice = match choice.require::<String>("type")?.as_str() {
            "auto" => ToolChoice::Auto,
            "none" => ToolChoice::None,
            "any" => ToolChoice::Required,
            "tool" => ToolChoice::Tool(choice.require("name")?),
            _ => return Err(choice.invalid("type", "expected auto, none, any or tool")),
        };
        Ok(())
    };
    fields.within("tool_choice", read_choice).map(drop)
}

/// The conversation is never edited, so an edit has to be one that keeps everything.
fn read_edits(management: &mut Fields) -> ApiResult<()> {
    if management.list::<Value>("edits")?.iter().any(|edit| edit["keep"] != "all") {
        return Err(management.invalid("edits", "only those that keep \"all\" are supported"));
    }
    Ok(())
}

fn block_json(kind: &Kind, text: &str) -> Value {
    match kind {
        Kind::Reasoning => json!({ "type": "thinking", "thinking": text, "signature": "" }),
        Kind::Text => json!({ "type": "text", "text": text }),
        Kind::Call { id, name } => {
            json!({ "type": "tool_use", "id": id, "name": name, "input": serde_json::from_str(text).unwrap_or(json!({})) })
        }
    }
}

fn ending(answer: &Answer) -> Value {
    let stop_reason = match answer {
        _ if is_cut_off(answer) => "max_tokens",
        _ if !answer.tool_calls.is_empty() => "tool_use",
        _ if answer.stop_string.is_some() => "stop_sequence",
        _ => "end_turn",
    };
    json!({ "stop_reason": stop_reason, "stop_sequence": answer.stop_string })
}

/// Here the tokens from the cache do not count as input.
fn usage(prompt: usize, cached: usize, written: usize) -> Value {
    json!({
        "input_tokens": prompt - cached, "output_tokens": written, "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
    })
}

fn usage_of(answer: &Answer) -> Value {
    usage(answer.prompt_tokens.len(), answer.reused_tokens, answer.tokens.len())
}

impl Messages {
    fn message(&self, blocks: &[Block], ending: &Value, usage: Value) -> Value {
        let content: Value = blocks.iter().map(|block| block_json(&block.kind, &block.text)).collect();
        json!({
            "id": format!("msg_{}", self.head.id), "type": "message", "role": "assistant", "model": self.head.model,
            "content": content, "stop_reason": ending["stop_reason"], "stop_sequence": ending["stop_sequence"], "usage": usage,
        })
    }

    fn events(&self, changes: Vec<(usize, Change)>) -> Vec<Event> {
        let event = |(index, change): (usize, Change)| {
            let kind = &self.blocks.0[index].kind;
            let grown =
                |delta: Value| json!({ "type": "content_block_delta", "index": index, "delta": delta });
            named(&match (change, kind) {
                (Change::Open, _) => {
                    json!({ "type": "content_block_start", "index": index, "content_block": block_json(kind, "") })
                }
                (Change::Grow(text), Kind::Reasoning) => {
                    grown(json!({ "type": "thinking_delta", "thinking": text }))
                }
                (Change::Grow(text), Kind::Text) => grown(json!({ "type": "text_delta", "text": text })),
                (Change::Grow(text), Kind::Call { .. }) => {
                    grown(json!({ "type": "input_json_delta", "partial_json": text }))
                }
                (Change::Close, _) => json!({ "type": "content_block_stop", "index": index }),
            })
        };
        changes.into_iter().map(event).collect()
    }
}

impl Api for Messages {
    fn read(fields: &mut Fields, ask: &mut Ask, head: Head) -> ApiResult<Self> {
        let (mut messages, mut found_tools) = (Vec::new(), HashSet::new());
        if let Some(system) = fields.take("system")? {
            messages
                .push(Message::system(text_of(&system).map_err(|cause| fields.invalid("system", cause))?));
        }
        for turn in fields.require::<Vec<Value>>("messages")? {
            read_turn(&turn, &mut messages, &mut found_tools)
                .map_err(|cause| fields.invalid("messages", cause))?;
        }
        ask.options.continue_final_message = messages.last().is_some_and(Message::is_answer);
        ask.set_messages("messages", messages)?;
        ask.options.max_tokens = fields.take("max_tokens")?;
        ask.read_stops(fields, "stop_sequences")?;
        read_tools(fields, ask, &found_tools)?;
        fields.within("context_management", read_edits)?;
        fields.within("output_config", |config| {
            ask.read_effort(config, "effort")?;
            ask.read_format(config, "format")
        })?;
        ask.read_format(fields, "output_format")?;
        let think = fields.take::<Value>("thinking")?.map(|thinking| thinking["type"] != "disabled");
        ask.let_think(think);
        Ok(Self { head, blocks: Blocks::default() })
    }

    fn whole(&mut self, answers: &[Answer]) -> Value {
        self.message(&Blocks::of(&answers[0]).0, &ending(&answers[0]), usage_of(&answers[0]))
    }

    fn start(&mut self, _: usize, prompt_tokens: usize) -> Vec<Event> {
        let message = self.message(&[], &Value::Null, usage(prompt_tokens, 0, 0));
        vec![named(&json!({ "type": "message_start", "message": message }))]
    }

    fn chunk(&mut self, _: usize, chunk: &Chunk) -> Vec<Event> {
        let changes = self.blocks.push(chunk);
        self.events(changes)
    }

    fn finish(&mut self, _: usize, answer: &Answer) -> Vec<Event> {
        let changes = self.blocks.finish();
        let mut events = self.events(changes);
        events.push(named(
            &json!({ "type": "message_delta", "delta": ending(answer), "usage": usage_of(answer) }),
        ));
        events.push(named(&json!({ "type": "message_stop" })));
        events
    }

    fn fail(&mut self, error: &ApiError) -> Event {
        named(&error.to_json())
    }
}

pub(super) async fn count_tokens(State(shared): State<Arc<Shared>>, body: Body) -> ApiResult<Response> {
    let count = |served: &Served, fields| {
        let (mut ask, _) = Ask::read::<Messages>(served, fields)?;
        Ok(ask.model.prompt_tokens(ask.prompts.remove(0), &ask.options)?.len())
    };
    Ok(json_response(&json!({ "input_tokens": shared.read(body, count).await?.0 })))
}
