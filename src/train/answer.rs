//! Finds what a model is shown before an answer, and what it then has to write.
//!
//! A chat template does not say where an answer starts, and many write a finished turn otherwise than they ask
//! for one. So the prompt is always the one that generating would use, and the answer is cut out of another
//! rendering.

use serde_json::Value;

use crate::base::{Error, Result};
use crate::text::{Conversation, Message, Tokenizer};

/// Stands in for an answer's text.
const STAND_IN: &str = "\u{e000}";
const REASONING: &str = "reasoning_content";
const CALLS: &str = "tool_calls";

/// A prompt and its answer, in the chat template.
pub(super) struct Exchange {
    pub text: String,
    /// The byte at which the model takes over.
    pub start: usize,
}

/// Renders the answers of one conversation, whose messages and tools are marked.
pub(super) struct Answers<'a> {
    pub tokenizer: &'a Tokenizer,
    pub tools: Option<&'a Value>,
}

impl Answers<'_> {
    /// The exchange that ends with `answer`. It is an error if the template would lose a part of it.
    pub fn exchange(&self, before: &[Message], answer: &Message) -> Result<Exchange> {
        let answer = &self.with_all_parts_written(before, answer)?;
        let whole = self.finished(before, answer)?;
        let prompt = (!before.is_empty()).then(|| self.render(before, self.tools, true)).transpose()?;
        if let Some(prompt) = &prompt
            && whole.strip_prefix(prompt).is_some_and(|turn| turn.contains(answer.content.trim()))
        {
            return Ok(Exchange { text: whole, start: prompt.len() });
        }

        let with_stand_in = self.finished(before, &Message::assistant(STAND_IN))?;
        let Some((opening, _)) = with_stand_in.rsplit_once(STAND_IN) else {
            return Err(self.unfit("does not write the assistant's answers"));
        };
        let prompt = prompt.as_deref().unwrap_or(opening);
        let mut turn = continuation(prompt, opening, &whole).to_owned();
        // The prompt may have opened the answer's first tag.
        if !squeezed(&[last_tag(prompt).unwrap_or_default(), &turn].concat())
            .contains(&squeezed(&answer.content))
        {
            turn = continuation(prompt, opening, &self.with_text_restored(before, answer)?).to_owned();
        }
        Ok(Exchange { text: [prompt, &turn].concat(), start: prompt.len() })
    }

    /// It is an error if the template would not show the tools in this conversation.
    pub fn check_tools_are_shown(&self, messages: &[Message]) -> Result<()> {
        if self.tools.is_some()
            && self.render(messages, None, false).ok() == Some(self.render(messages, self.tools, false)?)
        {
            return Err(self.unfit("does not show \"tools\" to the model; describe them in a system message"));
        }
        Ok(())
    }

    /// `answer`, in a form of which the template writes the reasoning and the tool calls.
    fn with_all_parts_written(&self, before: &[Message], answer: &Message) -> Result<Message> {
        let without = |key: &str| {
            let mut rest = answer.clone();
            let part = rest.fields.remove(key)?;
            Some((part, rest))
        };
        let is_same = |rest: &Message| {
            Result::<_>::Ok(self.finished(before, rest).ok() == Some(self.finished(before, answer)?))
        };
        if let Some((_, rest)) = without(CALLS)
            && is_same(&rest)?
        {
            return Err(self.unfit("does not write \"tool_calls\"; put the call into the answer's text"));
        }
        match without(REASONING) {
            Some((Value::String(reasoning), mut rest)) if is_same(&rest)? => {
                if !self.tokenizer.template_mentions("</think>") {
                    return Err(
                        self.unfit("has no place for an answer's reasoning; put it into the answer's text")
                    );
                }
                rest.content = format!("<think>\n{}\n</think>\n\n{}", reasoning.trim(), rest.content);
                Ok(rest)
            }
            Some(_) => Ok(answer.clone()),
            None => Ok(self.with_reasoning_apart(before, answer).unwrap_or_else(|| answer.clone())),
        }
    }

    /// An answer that starts with its reasoning, for a template that would put an empty block before that: one
    /// that knows reasoning only as a field.
    fn with_reasoning_apart(&self, before: &[Message], answer: &Message) -> Option<Message> {
        let (reasoning, rest) =
            answer.content.trim_start().strip_prefix("<think>")?.split_once("</think>")?;
        if !self.tokenizer.template_mentions("</think>") {
            return None;
        }
        let mut apart = Message { content: rest.trim_start().into(), ..answer.clone() };
        apart.fields.insert(REASONING.into(), reasoning.trim().into());
        let as_text = self.finished(before, answer).ok()?;
        let as_field = self.finished(before, &apart).ok()?;
        let count = |text: &str, part: &str| text.matches(part).count();
        let is_kept = count(&as_field, reasoning.trim()) >= count(&as_text, reasoning.trim());
        (is_kept && count(&as_field, "</think>") < count(&as_text, "</think>")).then_some(apart)
    }

    /// The conversation with the answer's text as it is, for a template that cuts it, as those that drop
    /// reasoning do.
    fn with_text_restored(&self, before: &[Message], answer: &Message) -> Result<String> {
        let with_stand_in = self.finished(before, &Message { content: STAND_IN.into(), ..answer.clone() })?;
        match with_stand_in.rsplit_once(STAND_IN) {
            Some((opening, closing)) => Ok([opening, &answer.content, closing].concat()),
            None => {
                Err(self.unfit("drops the text of an answer that calls a tool; leave one of the two out"))
            }
        }
    }

    fn finished(&self, before: &[Message], answer: &Message) -> Result<String> {
        self.render(&[before, std::slice::from_ref(answer)].concat(), self.tools, false)
    }

    fn render(&self, messages: &[Message], tools: Option<&Value>, asks: bool) -> Result<String> {
        self.tokenizer.render_for_training(Conversation { messages, tools, asks })
    }

    fn unfit(&self, fault: &str) -> Error {
        Error::unsupported(self.tokenizer.template_file(), format!("the chat template {fault}"))
    }
}

/// `text` without white space, which templates are free to rearrange.
fn squeezed(text: &str) -> String {
    text.split_whitespace().collect()
}

/// The tag that `text` ends with, such as `<think>`.
fn last_tag(text: &str) -> Option<&str> {
    let text = text.trim_end();
    text.rfind('<').map(|at| &text[at..]).filter(|tag| tag.ends_with('>'))
}

/// The last turn of `whole`, as it follows `prompt`. `opening` is what stands before an answer of plain text.
fn continuation<'a>(prompt: &str, opening: &str, whole: &'a str) -> &'a str {
    if let Some(turn) = whole.strip_prefix(prompt) {
        return turn;
    }
    let shared = opening.chars().zip(whole.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8());
    let mut start: usize = shared.sum();
    // Two different tags begin alike.
    if start < opening.len()
        && let Some(at) = whole[..start].rfind(['<', '>']).filter(|&at| whole[at..].starts_with('<'))
        && !whole[at..start].contains(char::is_whitespace)
    {
        start = at;
    }
    // The space before an answer is the model's to write, if the prompt stops just short of it.
    let before = whole[..start].trim_end();
    let stops_short = before.split_whitespace().next_back().is_some_and(|last| prompt.ends_with(last));
    let turn = &whole[if stops_short { before.len() } else { start }..];
    match last_tag(prompt).and_then(|tag| turn.trim_start().strip_prefix(tag)) {
        Some(rest) if prompt.ends_with(char::is_whitespace) => rest.trim_start(),
        Some(rest) => rest,
        None => turn,
    }
}
