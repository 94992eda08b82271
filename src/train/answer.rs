//! Finds what a model is shown before an answer, and what it then has to write.
//!
//! A chat template does not say where an answer starts, and many write a finished turn otherwise than they ask
//! for one. So the prompt is always the one that generating would use, and the answer is cut out of another
//! rendering.

use serde_json::Value;

use crate::text::{Conversation, Tokenizer};
use crate::{Error, Message, Result};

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
        let mut whole = self.finished(before, answer)?;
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
        let content = squeezed(&answer.content);
        let count = |text: &str| squeezed(text).matches(&content).count();
        if !content.is_empty() && count(&whole) <= count(&with_stand_in) {
            whole = self.with_text_restored(before, answer)?;
        }
        let start =
            opening.chars().zip(whole.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum();
        let Some(prompt) = prompt else { return Ok(Exchange { text: whole, start }) };
        let turn = whole.strip_prefix(&prompt).unwrap_or_else(|| continuation(&prompt, &whole, start));
        Ok(Exchange { text: [&prompt, turn].concat(), start: prompt.len() })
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
            _ => Ok(answer.clone()),
        }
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

/// The turn that begins at byte `start` of `whole`, as it follows a `prompt` that `whole` does not start with.
fn continuation<'a>(prompt: &str, whole: &'a str, start: usize) -> &'a str {
    let ends_in_space = prompt.ends_with(char::is_whitespace);
    // The space before an answer is the model's to write, if the prompt stops just short of it.
    let opening = whole[..start].trim_end();
    let stops_short = opening.split_whitespace().next_back().is_some_and(|last| prompt.ends_with(last));
    let turn = &whole[if stops_short { opening.len() } else { start }..];
    // A prompt may open the answer's first tag for it, such as `<think>`.
    let prompt = prompt.trim_end();
    let tag = prompt.rfind('<').map(|at| &prompt[at..]).filter(|tag| tag.ends_with('>'));
    match tag.and_then(|tag| turn.trim_start().strip_prefix(tag)) {
        Some(rest) if ends_in_space => rest.trim_start(),
        Some(rest) => rest,
        None => turn,
    }
}
