//! Splits an answer into its reasoning, its content and its tool calls, however its pieces divide it.

use std::mem::take;
use std::sync::Arc;

use serde_json::Value;

use super::dialect::{Reasoning, Tags};
use super::tools::{Call, CallForm};

/// The calls that an answer may have.
#[derive(Clone)]
pub(crate) struct Calls {
    pub form: CallForm,
    /// The functions.
    pub tools: Arc<[Value]>,
    /// Whether there may be more than one.
    pub parallel: bool,
}

/// What a piece of text has completed.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Parts {
    pub reasoning: String,
    pub content: String,
    pub calls: Vec<Call>,
}

#[derive(Clone, Copy, Default)]
enum State {
    /// Reasoning may yet begin.
    Start(Tags),
    Reasoning(Tags),
    #[default]
    Content,
    Call,
    /// The one call that was allowed has been read.
    Done,
}

/// By default, all text is content. White space around the other parts is dropped.
#[derive(Clone, Default)]
pub(crate) struct Splitter {
    state: State,
    calls: Option<Calls>,
    /// Text whose part is not known yet.
    held: String,
    /// Whether white space is dropped until something else comes.
    skips_space: bool,
    has_content: bool,
    /// In a call: what stood before `held`, in case it is no call after all, and how far no closer has ended it.
    opening: String,
    searched: usize,
}

impl Splitter {
    pub fn new(reasoning: Reasoning, calls: Option<Calls>) -> Self {
        let state = match reasoning {
            Reasoning::Never => State::Content,
            Reasoning::Possible(tags) => State::Start(tags),
            Reasoning::Begun(tags) => State::Reasoning(tags),
        };
        Self { state, calls, skips_space: matches!(state, State::Reasoning(_)), ..Self::default() }
    }

    /// Whether the answer has all that it may have.
    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done)
    }

    /// After the last piece, nothing is held back.
    pub fn push(&mut self, text: &str, is_last: bool) -> Parts {
        self.held += text;
        let mut parts = Parts::default();
        while let Some(next) = self.advance(&mut parts, is_last) {
            self.state = next;
        }
        parts
    }

    /// Gives out what it can of the current part, and the next state if that part has ended.
    fn advance(&mut self, parts: &mut Parts, is_last: bool) -> Option<State> {
        if self.skips_space {
            self.held.drain(..self.held.len() - self.held.trim_start().len());
            self.skips_space = self.held.is_empty();
        }
        let start = self.held.trim_start();
        match self.state {
            State::Start(tags) => match start.strip_prefix(tags.open) {
                Some(rest) => {
                    self.held = rest.to_owned();
                    self.skips_space = true;
                    Some(State::Reasoning(tags))
                }
                None => (is_last || !tags.open.starts_with(start)).then_some(State::Content),
            },
            State::Reasoning(tags) => {
                self.give_until(tags.close, &mut parts.reasoning, is_last)?;
                self.skips_space = true;
                Some(State::Content)
            }
            State::Content => {
                match self.calls.as_ref().map(|calls| calls.form.opener()) {
                    Some(Some(opener)) => {
                        self.opening = self.give_until(opener, &mut parts.content, is_last)?;
                        self.searched = 0;
                        return Some(State::Call);
                    }
                    Some(None) if !self.has_content && start.starts_with('{') => return Some(State::Call),
                    Some(None) if !self.has_content && start.is_empty() && !is_last => return None,
                    _ => {}
                }
                self.has_content |= !self.held.is_empty();
                parts.content += &take(&mut self.held);
                None
            }
            State::Call => self.read_calls(parts, is_last),
            State::Done => None,
        }
    }

    /// Moves the text before `marker` to `part`. If the marker has come, gives it with the white space before it.
    fn give_until(&mut self, marker: &str, part: &mut String, is_last: bool) -> Option<String> {
        let found = self.held.find(marker);
        let may_begin = |at: &usize| marker.starts_with(&self.held[*at..]);
        let unsure = found.or_else(|| self.held.char_indices().map(|(at, _)| at).find(may_begin));
        let sure = self.held[..unsure.unwrap_or(self.held.len())].trim_end().len();
        let end = if is_last && found.is_none() { self.held.len() } else { sure };
        part.extend(self.held.drain(..end));
        found.map(|at| self.held.drain(..at - end + marker.len()).collect())
    }

    fn read_calls(&mut self, parts: &mut Parts, is_last: bool) -> Option<State> {
        let Calls { form, tools, parallel } = self.calls.as_ref()?;
        let mut found = None;
        // A closer may also stand in a string, so the first one after a whole call counts.
        while let Some(closer) = form.closer().filter(|_| found.is_none())
            && let Some(at) = self.held[self.searched..].find(closer)
        {
            let end = self.searched + at;
            self.searched = end + closer.len();
            found = form.read(&self.held[..end], tools);
        }
        if found.is_none() && is_last {
            self.searched = self.held.len();
            found = form.read(&self.held, tools);
            if found.is_none() {
                parts.content += &(take(&mut self.opening) + &take(&mut self.held));
            }
        }
        parts.calls.extend(found?.into_iter().take(if *parallel { usize::MAX } else { 1 }));
        self.held.drain(..self.searched);
        self.skips_space = true;
        Some(if *parallel { State::Content } else { State::Done })
    }
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    const THINK: Tags = Tags { open: "<think>", close: "</think>" };
    const FORMS: [CallForm; 9] = {
        use CallForm::*;
        [Hermes, Xml, Llama3, MistralList, MistralArgs, Gemma4, Python, Granite3, Phi4]
    };

    /// The parts of `text`, which are the same for pieces of any length.
    fn split(reasoning: Reasoning, form: Option<CallForm>, text: &str) -> Parts {
        let tool = json!({ "name": "f", "parameters": { "properties": { "s": { "type": "string" } } } });
        let calls = form.map(|form| Calls { form, tools: [tool].into(), parallel: true });
        let chars: Vec<_> = text.chars().collect();
        let [first, others @ ..] = [1, 3, 1000].map(|len| {
            let mut splitter = Splitter::new(reasoning, calls.clone());
            let mut all = Parts::default();
            for (piece, is_last) in
                chars.chunks(len).map(|piece| (String::from_iter(piece), false)).chain([("".into(), true)])
            {
                let parts = splitter.push(&piece, is_last);
                all.reasoning += &parts.reasoning;
                all.content += &parts.content;
                all.calls.extend(parts.calls);
            }
            all
        });
        assert!(others.iter().all(|other| *other == first), "{text:?}: {first:?}, {others:?}");
        first
    }

    #[test]
    fn reasoning_is_taken_from_the_start_alone() {
        for (reasoning, text, thought, content) in [
            (Reasoning::Possible(THINK), "<think>\nOne.\n\nTwo.\n</think>\n\nYes. ", "One.\n\nTwo.", "Yes. "),
            (Reasoning::Possible(THINK), " Use <think> tags.", "", " Use <think> tags."),
            (Reasoning::Possible(THINK), "<thi", "", "<thi"),
            (Reasoning::Begun(THINK), "\nHm </think>No</think>", "Hm", "No</think>"),
            (Reasoning::Begun(THINK), "Cut off </th", "Cut off </th", ""),
            (Reasoning::Never, "<think>a</think>", "", "<think>a</think>"),
        ] {
            let parts = split(reasoning, None, text);
            assert_eq!((&*parts.reasoning, &*parts.content), (thought, content));
        }
    }

    #[test]
    fn every_form_of_call_is_read() {
        let json = r#"{"s": "12", "n": [1.5, true, null, {"k": "a'\"\n</tool_call>"}]}"#;
        let call = format!(r#"{{"name": "f", "arguments": {json}}}"#);
        let xml = "<tool_call>\n<function=f>\n<parameter=s>\n12\n</parameter>\n<parameter=n>\n\
                   [1.5, True, null, {\"k\": \"a'\\\"\\n</tool_call>\"}]\n</parameter>\n</function>\n</tool_call>";
        let gemma = "<|tool_call>call:f{s:<|\"|>12<|\"|>,n:[1.5,true,null,{k:<|\"|>a'\"\n</tool_call><|\"|>}]}<tool_call|>";
        let python = r#"f(s="12", n=[1.5, True, None, {'k': 'a\'"\n</tool_call>'}])"#;
        let texts = [
            format!("<tool_call>\n{call}\n</tool_call>\n<tool_call>{call}"),
            format!("{xml}\n{xml}\n"),
            call.replace("arguments", "parameters"),
            format!("[TOOL_CALLS] [{call}, {call}]"),
            format!("[TOOL_CALLS]f[ARGS]{json}[TOOL_CALLS]f[CALL_ID]abc[ARGS]{json}"),
            gemma.repeat(2),
            format!("<|tool_call_start|>[{python}, {python}]<|tool_call_end|>"),
            format!("<|tool_call|>[{call},{call}]"),
            format!("<|tool_call|>[{call},{call}]<|/tool_call|>"),
        ];
        for (form, text) in FORMS.into_iter().zip(texts) {
            let (content, count) = if form == CallForm::Llama3 { ("", 1) } else { ("I look.", 2) };
            let calls = vec![("f".to_owned(), serde_json::from_str(json).unwrap()); count];
            let parts = split(Reasoning::Begun(THINK), Some(form), &format!("Hm.</think>{content}\n{text}"));
            assert_eq!(parts, Parts { reasoning: "Hm.".into(), content: content.into(), calls }, "{form:?}");
        }
    }

    #[test]
    fn what_only_looks_like_a_call_stays_content() {
        for (form, text) in [
            (CallForm::Hermes, "Write \n<tool_call>this</tool_call> there. "),
            (CallForm::Hermes, "<tool_call>{\"name\": \"f\", \"argu"),
            (CallForm::Llama3, " {\"name\": \"Ada\"}"),
            (CallForm::Llama3, "It is {\"name\": \"f\"}"),
            (CallForm::Python, &format!("<|tool_call_start|>[f(a={}", "[".repeat(900))),
        ] {
            assert_eq!(
                split(Reasoning::Never, Some(form), text),
                Parts { content: text.into(), ..Parts::default() }
            );
        }
    }

    proptest! {
        #[test]
        fn no_text_makes_it_panic(form in 0..FORMS.len(), text in r#"(<tool_call>|</tool_call>|<\|tool_call>call:|<tool_call\|>|<\|tool_call_start\|>|\[TOOL_CALLS\]|\[ARGS\]|<function=|</function>|<parameter=|</parameter>|<think>|</think>|<\|"\|>|[\]\[{}()=:,'"\\>fé1 \n]){0,24}"#) {
            split(Reasoning::Possible(THINK), Some(FORMS[form]), &text);
        }
    }
}
