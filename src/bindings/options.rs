//! Options that arrive as JSON.

use serde::de::DeserializeOwned;

use crate::base::{Error, Result};

/// Parses an option struct or an enum from one line of JSON, and names the option that is wrong.
pub fn from_json<T: DeserializeOwned>(op: &'static str, json: &str) -> Result<T> {
    serde_json::from_slice(json.as_bytes()).map_err(|error| refuse(op, json, &error))
}

fn refuse(op: &'static str, json: &str, error: &serde_json::Error) -> Error {
    // The user never saw the text, so the place in it gives way to the last key before that place.
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let read = &json[..json.floor_char_boundary(error.column())];
    let key = read.rsplit_once("\":").and_then(|(before, _)| before.rsplit('"').next());
    let names_a_key = cause.starts_with("unknown field") || cause.starts_with("missing field");
    match key {
        Some(key) if !names_a_key => Error::argument(op, format!("a valid `{key}`"), cause),
        _ => Error::argument(op, "valid options", cause),
    }
}
