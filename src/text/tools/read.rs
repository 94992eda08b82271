//! Reads the calls that a model has written.

use serde_json::{Map, Value, json};

use super::literal::Literals;
use super::{Call, CallForm, is_free_string};

impl CallForm {
    /// The calls between an opener and its closer, or `None` if `body` is something else. `tools` are the functions.
    pub(in crate::text) fn read(self, body: &str, tools: &[Value]) -> Option<Vec<Call>> {
        let calls = match self {
            Self::Hermes | Self::MistralList | Self::Granite3 | Self::Phi4 => from_json(body)?,
            // Nothing but a tool's name tells a call from an answer in JSON.
            Self::Llama3 => {
                from_json(body).filter(|calls| calls.iter().all(|call| find(tools, &call.0).is_some()))?
            }
            Self::MistralArgs => from_mistral(body)?,
            Self::Xml => vec![from_xml(body, tools)?],
            Self::Gemma4 => vec![from_gemma(body)?],
            Self::Python => from_python(body).or_else(|| from_json(body))?,
        };
        Some(calls).filter(|calls| !calls.is_empty() && calls.iter().all(|call| call.1.is_object()))
    }
}

fn find<'a>(tools: &'a [Value], name: &str) -> Option<&'a Value> {
    tools.iter().find(|tool| tool["name"] == name)
}

/// One call or a list of them.
fn from_json(body: &str) -> Option<Vec<Call>> {
    let call = |call: &Value| {
        let arguments = match call.get("arguments").or(call.get("parameters")) {
            None | Some(Value::Null) => json!({}),
            Some(Value::String(text)) => serde_json::from_str(text).ok()?,
            Some(arguments) => arguments.clone(),
        };
        Some((call["name"].as_str()?.to_owned(), arguments))
    };
    match serde_json::from_str(body).ok()? {
        Value::Array(calls) => calls.iter().map(call).collect(),
        only => Some(vec![call(&only)?]),
    }
}

fn from_mistral(mut body: &str) -> Option<Vec<Call>> {
    let mut calls = Vec::new();
    loop {
        let (head, rest) = body.split_once("[ARGS]")?;
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        calls.push((head.split("[CALL_ID]").next()?.trim().to_owned(), values.next()?.ok()?));
        match rest[values.byte_offset()..].trim() {
            "" => return Some(calls),
            more => body = more.strip_prefix("[TOOL_CALLS]")?,
        }
    }
}

/// A string has no quotes here, so only the tool's schema tells "1" from 1.
fn from_xml(body: &str, tools: &[Value]) -> Option<Call> {
    let (name, rest) = body.trim().strip_prefix("<function=")?.split_once('>')?;
    let mut rest = rest.strip_suffix("</function>")?.trim_start();
    let mut arguments = Map::new();
    while !rest.is_empty() {
        let (key, after) = rest.strip_prefix("<parameter=")?.split_once('>')?;
        let (text, after) =
            after.split_once("\n</parameter>\n").or_else(|| after.split_once("</parameter>"))?;
        let text = text.strip_prefix('\n').unwrap_or(text);
        let schema = find(tools, name).map_or(&Value::Null, |tool| &tool["parameters"]["properties"][key]);
        let value = match Literals::whole(text) {
            Some(value) if schema["type"] != "string" || (value.is_string() && !is_free_string(schema)) => {
                value
            }
            _ => text.into(),
        };
        arguments.insert(key.to_owned(), value);
        rest = after.trim_start();
    }
    Some((name.to_owned(), arguments.into()))
}

fn from_gemma(body: &str) -> Option<Call> {
    let mut literals = Literals(body);
    literals.take("call:")?;
    let name = literals.word(&['{'])?;
    Some((name.to_owned(), Literals::whole(literals.0)?))
}

fn from_python(body: &str) -> Option<Vec<Call>> {
    let mut literals = Literals(body);
    let mut calls = Vec::new();
    literals.take("[")?;
    literals.items("]", |literals| {
        let name = literals.word(&['(', '{'])?;
        literals.take("(")?;
        calls.push((name.to_owned(), literals.members('=', ")", 0)?));
        Some(())
    })?;
    literals.is_done().then_some(calls)
}
