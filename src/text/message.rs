//! The turns of a conversation.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

const REASONING: &str = "reasoning_content";
const TOOL_CALLS: &str = "tool_calls";

/// One turn of a conversation. It is read and written as OpenAI's API spells it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant`, `tool`, or any other role that the model's chat template knows.
    pub role: String,
    /// What is said. A control token that it spells stays text, so it cannot forge a turn.
    pub content: String,
    /// What else a template may read of it, such as `tool_calls`.
    #[serde(flatten)]
    pub(crate) fields: Map<String, Value>,
}

/// A model's request that a tool be run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// What the message with its result names it by.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object.
    pub arguments: String,
}

impl Message {
    /// A message from any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), fields: Default::default() }
    }

    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model said earlier.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// The result of the [`ToolCall`] that has this id.
    pub fn tool(call_id: impl Into<String>, content: impl Into<String>) -> Self {
        let mut message = Self::new("tool", content);
        message.fields.insert("tool_call_id".into(), call_id.into().into());
        message
    }

    /// Adds a call to an assistant's message.
    #[must_use]
    pub fn with_tool_call(mut self, call: &ToolCall) -> Self {
        // Templates take the arguments as an object.
        let arguments = match call.arguments.trim() {
            "" => json!({}),
            text => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
        };
        let call = json!({ "id": call.id, "type": "function", "function": { "name": call.name, "arguments": arguments } });
        if let Value::Array(calls) = self.fields.entry(TOOL_CALLS).or_insert(json!([])) {
            calls.push(call);
        }
        self
    }

    /// Adds what the assistant thought before it answered. Most templates keep that only within the latest exchange.
    #[must_use]
    pub fn with_reasoning(mut self, reasoning: &str) -> Self {
        if !reasoning.is_empty() {
            self.fields.insert(REASONING.into(), reasoning.into());
        }
        self
    }

    pub(crate) fn is_answer(&self) -> bool {
        self.role == "assistant"
    }

    /// Removes its calls, and gives each one's `name` and `arguments`.
    pub(super) fn take_tool_calls(&mut self) -> Vec<Value> {
        let Some(Value::Array(calls)) = self.fields.shift_remove(TOOL_CALLS) else { return Vec::new() };
        calls.into_iter().map(|mut call| call["function"].take()).collect()
    }
}

impl TryFrom<Value> for Message {
    type Error = String;

    /// Keys that no template reads are left out, as apps often add their own.
    fn try_from(value: Value) -> Result<Self, String> {
        let role = value["role"].as_str().ok_or("a message has no `role`")?;
        let calls = value[TOOL_CALLS].as_array().map_or(&[][..], Vec::as_slice);
        if value["content"].is_null() && role != "assistant" {
            return Err("a message has no `content`".into());
        }
        if let Some(key) = ["function_call", "audio"].into_iter().find(|&key| !value[key].is_null()) {
            return Err(format!("`{key}` in a message is not supported"));
        }
        let mut message = Self::new(role, text_of(&value["content"])?);
        for call in calls {
            message = message.with_tool_call(&ToolCall::read(call)?);
        }
        for key in ["tool_call_id", "name"] {
            message.fields.extend(value[key].as_str().map(|text| (key.to_owned(), text.into())));
        }
        Ok(message.with_reasoning(value[REASONING].as_str().or(value["reasoning"].as_str()).unwrap_or("")))
    }
}

impl ToolCall {
    /// Its name and its arguments may lie under `function`, and the arguments may be an object.
    pub(crate) fn read(call: &Value) -> Result<Self, String> {
        let function = call.get("function").unwrap_or(call);
        let arguments = match &function["arguments"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let name = function["name"].as_str().ok_or("a tool call has no `name`")?.to_owned();
        Ok(Self { id: call["id"].as_str().unwrap_or_default().to_owned(), name, arguments })
    }
}

/// A message's content: nothing, a string, or parts with `text`, which become lines.
pub(crate) fn text_of(content: &Value) -> Result<String, String> {
    let part =
        |part: &'_ Value| match (part["text"].as_str().or(part["refusal"].as_str()), part["type"].as_str()) {
            (Some(text), _) => Ok(text.to_owned()),
            (None, Some(kind)) if !kind.ends_with("text") => {
                Err(format!("a part of type {kind:.40} is not supported; only text is"))
            }
            (None, _) => Err("a part of a message has no `text`".to_owned()),
        };
    match content {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) => Ok(parts.iter().map(part).collect::<Result<Vec<_>, _>>()?.join("\n")),
        _ => Err("a message's content is neither a string nor a list of parts".into()),
    }
}
