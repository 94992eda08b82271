//! One turn of a conversation, as OpenAI, transformers or ShareGPT spell it.

use serde_json::{Value, json};

use super::row::{Row, is_wanted, list, nested, yes_or_no};
use crate::text::Message;

/// Each role, and its other names.
const ROLES: [(&str, &[&str]); 6] = [
    ("system", &[]),
    ("user", &["human"]),
    ("assistant", &["gpt", "chatgpt", "model", "bot", "function_call"]),
    ("tool", &["observation", "function", "function_response"]),
    ("developer", &[]),
    ("ipython", &[]),
];

/// A message, and whether it is an answer to learn.
pub(super) fn read(value: Value) -> Result<(Message, bool), String> {
    let mut row = Row::of(value, "\"role\" and \"content\"")?;
    let (_, name) = row.take_any(&["role", "from"]).ok_or("\"role\" is missing")?;
    let name = name.as_str().ok_or("\"role\" is not a string")?.trim().to_ascii_lowercase();
    let Some((role, _)) = ROLES.iter().find(|(role, others)| *role == name || others.contains(&&*name))
    else {
        let name = &name[..name.floor_char_boundary(40)];
        return Err(format!("the role {name:?} is none of {}", ROLES.map(|(role, _)| role).join(", ")));
    };
    let mut content = row.find(&["content", "value"]).and_then(|key| row.take(key));
    let calls = match name.as_str() {
        // ShareGPT gives a call a turn of its own.
        "function_call" => content.take().map(|call| ("value", call)),
        _ => row.take_any(&["tool_calls", "function_call"]),
    };

    let mut message = match content {
        Some(result @ Value::Object(_)) if *role == "tool" => Message::new(*role, result.to_string()),
        Some(content) => Message::new(*role, text_of("content", content)?),
        None if calls.is_some() => Message::new(*role, ""),
        None => return Err("\"content\" is missing".into()),
    };
    if let Some((key, calls)) = calls {
        let calls = match nested(key, calls)? {
            Value::Array(calls) => calls,
            only => vec![only],
        };
        message
            .fields
            .insert("tool_calls".into(), calls.into_iter().map(tool_call).collect::<Result<_, _>>()?);
    }
    if let Some((key, reasoning)) = row.take_any(&["reasoning_content", "reasoning", "thinking"]) {
        message.fields.insert("reasoning_content".into(), text_of(key, reasoning)?.into());
    }
    for key in ["name", "tool_call_id"] {
        message.fields.extend(row.take(key).map(|value| (key.to_owned(), value)));
    }
    if row.take_any(&["train_detail"]).is_some() {
        return Err("\"train_detail\" is not supported; an answer is learnt whole or not at all".into());
    }
    // A turn has two more ways to say no than a record.
    let says = |key: &str| row.get(key).and_then(yes_or_no);
    let refused = says("label") == Some(false) || says("mask") == Some(true);
    let wanted = is_wanted(&mut row)? && !refused && message.is_answer();
    Ok((message, wanted))
}

/// The text under `key`: a string, a number, or a list of text parts.
pub(super) fn text_of(key: &str, value: Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        Value::Array(parts) => parts.into_iter().map(|part| text_part(key, part)).collect(),
        _ => Err(format!("\"{key}\" is not a string")),
    }
}

fn text_part(key: &str, part: Value) -> Result<String, String> {
    let mut part = Row::of(part, &format!("\"type\" and \"text\" for each part of \"{key}\""))?;
    match (part.take("type"), part.take("text")) {
        (_, Some(Value::String(text))) => Ok(text),
        (Some(Value::String(kind)), _) => {
            Err(format!("\"{key}\" has a part of type {kind:.40}; only text is supported"))
        }
        _ => Err(format!("\"{key}\" has a part without text")),
    }
}

/// A call as chat templates take it: under `function`, with its arguments as an object and not as a string.
fn tool_call(call: Value) -> Result<Value, String> {
    let call = Row::of(call, "a tool call")?.into_map();
    let mut call = if call.contains_key("function") {
        call.into()
    } else {
        json!({ "type": "function", "function": call })
    };
    if !call["function"]["name"].is_string() {
        return Err("a tool call has no \"name\"".into());
    }
    let arguments = &mut call["function"]["arguments"];
    *arguments = match arguments.take() {
        Value::Null => json!({}),
        Value::String(json) => serde_json::from_str(&json).unwrap_or(json.into()),
        other => other,
    };
    Ok(call)
}

/// The descriptions of tools, each under `function`, as chat templates take them.
pub(super) fn tools(key: &str, value: Value) -> Result<Value, String> {
    let wrapped = |tool: Value| {
        if tool.get("function").is_some() { tool } else { json!({ "type": "function", "function": tool }) }
    };
    Ok(list(key, value)?.into_iter().map(wrapped).collect())
}
