//! A file of prompts to answer. Its records are spelt as those of training data are.

use serde_json::Value;

use super::row::{Row, list};
use super::{json, message};
use crate::base::{Error, Result};
use crate::engine::Prompt;
use crate::text::Message;

/// The prompts in `text`, each with its line: JSON records with `prompt` or `messages`, or else a prompt a line.
pub(crate) fn read_prompts(name: &str, text: &str) -> Result<Vec<(usize, Prompt)>> {
    let extension = name.rsplit_once('.').unwrap_or_default().1.to_ascii_lowercase();
    // A typo or a title in the first line does not turn the records after it into prompts.
    let has_record = text.trim_start().lines().take(20).any(json::starts_with_record);
    let mut prompts = Vec::new();
    if ["json", "jsonl", "ndjson"].contains(&&*extension)
        || has_record
        || json::starts_with_record(text.trim_start())
    {
        json::read(name, text, "\"prompt\" or \"messages\"", |line, row| {
            prompts.push((line, prompt_of(row).map_err(|cause| super::at_line(name, line, &cause))?));
            Ok(())
        })?;
    } else {
        let lines = (1..).zip(text.split(['\n', '\r'])).filter(|(_, line)| !line.trim().is_empty());
        prompts.extend(lines.map(|(number, line)| (number, Prompt::from(line.trim()))));
    }
    if prompts.is_empty() {
        return Err(Error::format(name, "there are no prompts"));
    }
    Ok(prompts)
}

fn prompt_of(mut row: Row) -> Result<Prompt, String> {
    let mut messages = match (row.take_any(&["prompt"]), row.take_any(&["messages"])) {
        (Some(_), Some(_)) => return Err("it has both \"prompt\" and \"messages\"; keep one".into()),
        (None, None) => return Err("it has neither a \"prompt\" nor \"messages\", or they are empty".into()),
        (Some((key, turns @ Value::Array(_))), None) | (None, Some((key, turns))) => {
            let turns = list(key, turns)?.into_iter().map(|turn| Ok(message::read(turn)?.0));
            turns.collect::<Result<Vec<_>, String>>()?
        }
        (Some((key, text)), None) if row.has("system") => vec![Message::user(message::text_of(key, text)?)],
        (Some((key, text)), None) => return Ok(message::text_of(key, text)?.into()),
    };
    if messages.last().is_none_or(Message::is_answer) {
        return Err(
            "its messages end with an answer; remove that, or use `evaluate` to compare with it".into()
        );
    }
    if row.take_any(&["tools"]).is_some() {
        return Err("\"tools\" are not supported in prompts".into());
    }
    if let Some((key, system)) = row.take_any(&["system"]) {
        messages.insert(0, Message::system(message::text_of(key, system)?));
    }
    Ok(messages.into())
}
