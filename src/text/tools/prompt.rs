//! Writes into the messages whatever a chat template would leave out of tools, calls and results.

use serde_json::{Value, json};

use super::CallForm;
use crate::text::{Dialect, Message};

/// Gives the tools that the template is to describe by itself. `tools` are the functions.
pub(in crate::text) fn fit_to_template(
    dialect: Dialect,
    messages: &mut Vec<Message>,
    tools: &[Value],
) -> Option<Value> {
    if !dialect.writes_calls {
        for message in messages.iter_mut() {
            let calls = message.take_tool_calls();
            message.content += &write_calls(dialect.call_form(), &calls);
        }
    }
    if dialect.calls.is_none() {
        give_results_as_the_user(messages);
    }
    if tools.is_empty() || messages.is_empty() {
        return None;
    }
    match dialect.calls {
        None => describe(&mut messages[0], tools),
        // Its template takes them from the system message, as text.
        Some(CallForm::Phi4) => {
            if messages[0].role != "system" {
                messages.insert(0, Message::system("You are a helpful assistant with some tools."));
            }
            messages[0].fields.insert("tools".into(), json!(tools).to_string().into());
        }
        Some(_) => {
            return Some(tools.iter().map(|tool| json!({ "type": "function", "function": tool })).collect());
        }
    }
    None
}

/// Only the forms whose templates may leave calls out need to be written.
fn write_calls(form: CallForm, calls: &[Value]) -> String {
    if calls.is_empty() {
        return String::new();
    }
    let [opener, closer] = [form.opener(), form.closer()].map(Option::unwrap_or_default);
    let each = |write: &dyn Fn(&Value) -> String| calls.iter().map(write).collect::<Vec<_>>();
    let as_json =
        |call: &Value| format!("{{\"name\": {}, \"arguments\": {}}}", call["name"], call["arguments"]);
    let as_python = |call: &Value| {
        let arguments = call["arguments"].as_object().into_iter().flatten();
        let arguments: Vec<_> = arguments.map(|(key, value)| format!("{key}={value}")).collect();
        format!("{}({})", call["name"].as_str().unwrap_or_default(), arguments.join(", "))
    };
    match form {
        CallForm::Hermes => each(&|call| format!("{opener}\n{}\n{closer}", as_json(call))).join("\n"),
        CallForm::Python => format!("{opener}[{}]{closer}", each(&as_python).join(", ")),
        _ => format!("{opener}[{}]{closer}", each(&as_json).join(", ")),
    }
}

/// Results that follow each other become one message, as many templates want the roles to alternate.
fn give_results_as_the_user(messages: &mut Vec<Message>) {
    let mut follows_result = false;
    for message in std::mem::take(messages) {
        let is_result = message.fields.contains_key("tool_call_id");
        let content = match is_result {
            true => format!("<tool_response>\n{}\n</tool_response>", message.content),
            false => message.content.clone(),
        };
        match messages.last_mut() {
            Some(last) if follows_result && (is_result || message.role == "user") => {
                last.content += &format!("\n{content}")
            }
            _ if is_result => messages.push(Message::user(content)),
            _ => messages.push(message),
        }
        follows_result = is_result;
    }
}

/// It goes into the first message whatever that is, as some templates refuse a system message.
fn describe(first: &mut Message, tools: &[Value]) {
    let listed: String = tools.iter().map(|tool| format!("{tool}\n")).collect();
    let description = format!(
        "You can use these tools:\n{listed}\nTo use one, answer in this form:\n<tool_call>\n\
         {{\"name\": \"its name\", \"arguments\": {{...}}}}\n</tool_call>"
    );
    first.content = match first.role.as_str() {
        "system" => format!("{}\n\n{description}", first.content),
        _ => format!("{description}\n\n{}", first.content),
    };
}
