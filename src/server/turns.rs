//! Puts a client's messages in an order that the model's chat template takes.
//!
//! Coding agents send system messages between the turns, and several messages of the user in a row. Some templates
//! refuse those, and some drop them unsaid.

use serde_json::json;

use crate::models::Model;
use crate::text::Message;

/// The messages may have OpenAI's role `developer`. An error names a role that does not exist.
pub(super) fn arrange(model: &Model, mut messages: Vec<Message>) -> Result<Vec<Message>, String> {
    for message in &mut messages {
        match message.role.as_str() {
            "developer" => message.role = "system".into(),
            "system" | "user" | "assistant" | "tool" => {}
            other => return Err(format!("there is no role {other:.40}")),
        }
    }
    join_runs(&mut messages, "system");
    let is_system = |message: &Message| message.role == "system";
    if messages.iter().skip(1).any(is_system) && !writes_after_the_user(model, "system") {
        for message in messages.iter_mut().skip(1).filter(|message| is_system(message)) {
            message.role = "user".into();
        }
    }
    let repeats = messages.windows(2).any(|pair| pair.iter().all(|message| message.role == "user"));
    if repeats && !writes_after_the_user(model, "user") {
        join_runs(&mut messages, "user");
    }
    Ok(messages)
}

/// Messages of `role` that follow each other become the paragraphs of one.
fn join_runs(messages: &mut Vec<Message>, role: &str) {
    messages.dedup_by(|next, first| {
        let joins = first.role == role && next.role == role;
        if joins {
            first.content += "\n\n";
            first.content += &next.content;
        }
        joins
    });
}

/// Whether the template writes a message of `role` that follows one of the user.
fn writes_after_the_user(model: &Model, role: &str) -> bool {
    const SIGN: &str = "a later message";
    let messages = vec![Message::user("Hello"), Message::new(role, SIGN)];
    let prompt = model.tokenizer().and_then(|tokenizer| tokenizer.render_chat(messages, &[], &json!({})));
    prompt.is_ok_and(|prompt| prompt.contains(SIGN))
}
