//! The forms that a record may have.

use serde_json::Value;

use super::message::{self, text_of};
use super::row::{Row, is_wanted, list, yes_or_no};
use super::{DataOptions, listed};
use crate::text::Message;

const CONVERSATIONS: [&str; 3] = ["messages", "conversations", "conversation"];
/// The keys of a question and of its answer, in the order that they are tried.
const QUESTIONS: [&str; 5] = ["prompt", "instruction", "question", "query", "input"];
const ANSWERS: [&str; 4] = ["completion", "output", "response", "answer"];
/// What Alpaca's and Dolly's instructions are about.
const MATERIAL: [&str; 2] = ["input", "context"];
/// Beside a question, these look like a part of it.
const MORE_OF_A_QUESTION: [&str; 7] =
    ["input", "context", "passage", "document", "choices", "options", "text"];
/// Beside a text, these look like its answer.
const LABELS: [&str; 11] = [
    "label",
    "labels",
    "label_text",
    "target",
    "targets",
    "summary",
    "class",
    "category",
    "intent",
    "sentiment",
    "translation",
];

pub(in crate::train) enum Content {
    Chat(Chat),
    /// One question and its answer, which need no chat template.
    Completion {
        prompt: String,
        completion: String,
    },
    Text(String),
    /// A whole file of plain text.
    Document(String),
}

#[derive(Default)]
pub(in crate::train) struct Chat {
    pub messages: Vec<Message>,
    /// For each message, whether it is an answer to learn.
    pub wanted: Vec<bool>,
    pub tools: Option<Value>,
}

impl Chat {
    pub fn of_exchange(question: &str, answer: &str) -> Self {
        let messages = vec![Message::user(question), Message::assistant(answer)];
        Self { messages, wanted: vec![false, true], tools: None }
    }

    fn push(&mut self, message: Message, wanted: bool) {
        self.messages.push(message);
        self.wanted.push(wanted);
    }

    /// Appends a list of messages. Its answers are learnt only if `learn`.
    fn extend(&mut self, key: &str, messages: Value, learn: bool) -> Result<(), String> {
        for (number, value) in (1..).zip(list(key, messages)?) {
            let (message, wanted) =
                message::read(value).map_err(|cause| format!("message {number}: {cause}"))?;
            self.push(message, wanted && learn);
        }
        Ok(())
    }

    /// Appends a list of messages, or a text as one message from `role`.
    fn append(&mut self, key: &str, value: Value, role: &str) -> Result<(), String> {
        let learn = role == "assistant";
        if is_conversation(&value) {
            return self.extend(key, value, learn);
        }
        self.push(Message::new(role, text_of(key, value)?), learn);
        Ok(())
    }
}

/// Which keys hold a record's example.
pub(super) enum Form<'a> {
    Conversation(&'a str),
    Exchange { question: &'a str, answer: &'a str },
    Text(&'a str),
}

impl<'a> Form<'a> {
    /// It goes by the keys alone, so it tells a table's header too.
    pub fn of(row: &Row, options: &'a DataOptions) -> Option<Self> {
        if let Some(key) = &options.text_key {
            return row.has(key).then_some(Self::Text(key));
        }
        let named = |key: &'a Option<String>, usual: &[&'a str]| match key {
            Some(key) => row.find(&[key]),
            None => row.find(usual),
        };
        let exchange = named(&options.prompt_key, &QUESTIONS)
            .zip(named(&options.completion_key, &ANSWERS))
            .map(|(question, answer)| Self::Exchange { question, answer });
        if options.prompt_key.is_some() || options.completion_key.is_some() {
            return exchange;
        }
        row.find(&CONVERSATIONS).map(Self::Conversation).or(exchange).or(row.find(&["text"]).map(Self::Text))
    }
}

/// Takes a record's example out of `row`, and says whether it is to be learnt.
pub(super) fn read(row: &mut Row, options: &DataOptions) -> Result<(Content, bool), String> {
    let form = Form::of(row, options).ok_or_else(|| no_form(row, options))?;
    let keys_named = options.text_key.is_some() || options.prompt_key.is_some();
    let content = match form {
        Form::Text(key) if keys_named && row.get(key).is_some_and(is_conversation) => conversation(row, key)?,
        Form::Text(key) => text(row, key, keys_named)?,
        Form::Conversation(key) => conversation(row, key)?,
        Form::Exchange { question, answer } => exchange(row, question, answer, keys_named)?,
    };
    // Beside a text a label is a class, and beside an answer a verdict on it.
    let approved = matches!(content, Content::Text(_)) || is_approved(row, keys_named)?;
    Ok((content, is_wanted(row)? && approved))
}

fn is_conversation(value: &Value) -> bool {
    let is_role = |key: &String| key.eq_ignore_ascii_case("role") || key.eq_ignore_ascii_case("from");
    value[0].as_object().is_some_and(|first| first.keys().any(is_role))
}

fn text(row: &mut Row, key: &str, key_named: bool) -> Result<Content, String> {
    if !key_named && let Some(label) = row.find(&LABELS).or(row.find(&ANSWERS)) {
        return Err(format!(
            "\"{label}\" would not be learnt; give {} to learn it as the text's answer, or {} to learn the text alone",
            settings(&[("prompt", key), ("completion", label)]),
            settings(&[("text", key)])
        ));
    }
    if !key_named && let Some((other, _)) = row.take_any(&["system", "tools"]) {
        let way_out = settings(&[("text", key)]);
        return Err(format!(
            "a text has no place for \"{other}\"; write it as \"messages\", or give {way_out}"
        ));
    }
    match row.take(key) {
        Some(Value::String(text)) => Ok(Content::Text(text)),
        _ => Err(format!("\"{key}\" is not a string")),
    }
}

fn conversation(row: &mut Row, key: &str) -> Result<Content, String> {
    if row.has("completion") {
        let way_out = settings(&[("prompt", key), ("completion", "completion")]);
        return Err(format!("expected only one of \"{key}\" and \"completion\"; give {way_out} to use both"));
    }
    let mut chat = Chat::default();
    chat.extend(key, row.take(key).unwrap_or_default(), true)?;
    with_setting(row, chat).map(Content::Chat)
}

fn exchange(
    row: &mut Row,
    question_key: &str,
    answer_key: &str,
    keys_named: bool,
) -> Result<Content, String> {
    let mut question = row.take(question_key).unwrap_or_default();
    let answer = row.take(answer_key).ok_or("the question and the answer have the same key")?;
    if !keys_named
        && question_key == "instruction"
        && let Some((key, material)) = row.take_any(&MATERIAL)
    {
        question = format!("{}\n\n{}", text_of(question_key, question)?, text_of(key, material)?).into();
    }
    // A prompt is whole by its name, and an instruction's `text` is the record written out.
    let may_lack_a_part = !keys_named && question_key != "prompt";
    let parts = MORE_OF_A_QUESTION.iter().filter(|&&key| key != "text" || question_key != "instruction");
    if may_lack_a_part && let Some((key, _)) = row.take_any(&parts.copied().collect::<Vec<_>>()) {
        let way_out = settings(&[("prompt", question_key), ("completion", answer_key)]);
        return Err(format!(
            "\"{key}\" would be left out; put it into \"{question_key}\", or give {way_out}"
        ));
    }

    let mut chat = Chat::default();
    if let Some((key, history)) = row.take_any(&["history"]) {
        for pair in list(key, history)? {
            let pair: Result<(String, String), _> = serde_json::from_value(pair);
            let (question, answer) =
                pair.map_err(|_| "\"history\" is not a list of [question, answer] pairs")?;
            chat.push(Message::user(question), false);
            chat.push(Message::assistant(answer), true);
        }
    }
    let is_plain = !is_conversation(&question) && !is_conversation(&answer);
    chat.append(question_key, question, "user")?;
    chat.append(answer_key, answer, "assistant")?;
    let mut chat = with_setting(row, chat)?;
    Ok(match &mut chat.messages[..] {
        [question, answer] if is_plain && chat.tools.is_none() => Content::Completion {
            prompt: std::mem::take(&mut question.content),
            completion: std::mem::take(&mut answer.content),
        },
        _ => Content::Chat(chat),
    })
}

/// `chat`, with the record's system message and tools.
fn with_setting(row: &mut Row, mut chat: Chat) -> Result<Chat, String> {
    if let Some((key, system)) = row.take_any(&["system", "system_prompt"]) {
        let system = text_of(key, system)?;
        match chat.messages.first().filter(|first| first.role == "system") {
            Some(first) if first.content == system => {}
            Some(_) => return Err(format!("\"{key}\" differs from the system message in the conversation")),
            None => {
                chat.messages.insert(0, Message::system(system));
                chat.wanted.insert(0, false);
            }
        }
    }
    if let Some((key, tools)) = row.take_any(&["tools", "functions"]) {
        chat.tools = Some(message::tools(key, tools)?);
    }
    Ok(chat)
}

/// Whether no `label` marks the record as a bad example.
fn is_approved(row: &mut Row, keys_named: bool) -> Result<bool, String> {
    let Some(label) = row.get("label").filter(|label| yes_or_no(label).is_some()) else { return Ok(true) };
    let is_number =
        label.is_number() || label.as_str().is_some_and(|text| text.trim().parse::<f64>().is_ok());
    match (is_number, yes_or_no(label)) {
        (false, verdict) => {
            row.take("label");
            Ok(verdict == Some(true))
        }
        (true, Some(false)) if !keys_named => Err(
            "a \"label\" of 0 may be a class or a bad example; write false for a bad one, or rename the key"
                .into(),
        ),
        _ => Ok(true),
    }
}

/// Why `row` has none of the forms.
pub(super) fn no_form(row: &Row, options: &DataOptions) -> String {
    let found = listed(row.keys());
    let named = [&options.text_key, &options.prompt_key, &options.completion_key];
    if let Some(key) = named.into_iter().flatten().find(|key| !row.has(key)) {
        return format!("{key:?} is missing or empty; there is only {found}");
    }
    if row.has("chosen") && row.has("rejected") {
        let way_out =
            settings(&[if row.has("prompt") { ("completion", "chosen") } else { ("text", "chosen") }]);
        return format!("pairs of preferences are not supported; give {way_out} to learn the chosen answers");
    }
    let way_out = format!(
        "{} or {}",
        settings(&[("prompt", "KEY"), ("completion", "KEY")]),
        settings(&[("text", "KEY")])
    );
    match (row.find(&QUESTIONS), row.find(&ANSWERS)) {
        (Some(key), None) => {
            format!("\"{key}\" has no \"completion\" beside it, among {found}; name the keys with {way_out}")
        }
        (None, Some(_)) => {
            format!("\"prompt\" is missing or empty, among {found}; name the keys with {way_out}")
        }
        _ => format!(
            "expected \"messages\", \"prompt\" and \"completion\", or \"text\", and found {found}; name the keys with {way_out}"
        ),
    }
}

/// How the user names keys: by flags, or in a page by options.
fn settings(pairs: &[(&str, &str)]) -> String {
    let in_page = cfg!(target_arch = "wasm32");
    let spelt = |(kind, key): &(&str, &str)| {
        if in_page { format!("{kind}Key: \"{key}\"") } else { format!("--{kind}-key {key}") }
    };
    pairs.iter().map(spelt).collect::<Vec<_>>().join(if in_page { ", " } else { " " })
}
