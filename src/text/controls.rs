//! Keeps what people and tools write from becoming the tokens that give a conversation its structure.
//!
//! A chat template sees only strings. So before it runs, a mark goes after the first character of each control
//! token that a message spells. The encoder takes the marks out again, and reads what they stood in as text.

use std::borrow::Cow;
use std::collections::HashMap;

use aho_corasick::AhoCorasick;
use serde_json::Value;

/// A noncharacter, which Unicode keeps for such use. One that a text has of its own is doubled.
pub(super) const MARK: char = '\u{FDD0}';

/// A set of added tokens.
pub(super) struct Controls {
    by_id: HashMap<u32, String>,
    finder: AhoCorasick,
}

impl Controls {
    pub fn new(by_id: HashMap<u32, String>) -> tokenizers::Result<Self> {
        Ok(Self { finder: AhoCorasick::new(by_id.values())?, by_id })
    }

    /// How the token `id` is spelt, if it is one of these.
    pub fn spelling(&self, id: u32) -> Option<&str> {
        self.by_id.get(&id).map(String::as_str)
    }

    /// Where each of these tokens stands in `text`.
    pub fn find_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = std::ops::Range<usize>> + 'a {
        self.finder.find_overlapping_iter(text).map(|found| found.range())
    }

    /// `text`, with a mark in each of these tokens.
    pub fn mark(&self, text: &str) -> String {
        let mut starts: Vec<_> = self.find_in(text).map(|found| found.start).collect();
        starts.sort_unstable();
        starts.dedup();
        let mut starts = starts.into_iter().peekable();
        let mut marked = String::with_capacity(text.len());
        for (at, c) in text.char_indices() {
            marked.push(c);
            if starts.next_if_eq(&at).is_some() || c == MARK {
                marked.push(MARK);
            }
        }
        marked
    }

    /// `value`, with every string and key marked.
    pub fn mark_json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.mark(text).into(),
            Value::Array(items) => items.iter().map(|item| self.mark_json(item)).collect(),
            Value::Object(map) => {
                map.iter().map(|(key, item)| (self.mark(key), self.mark_json(item))).collect()
            }
            other => other.clone(),
        }
    }
}

/// A text that is ready to be encoded.
pub(super) struct Unmarked<'a> {
    pub text: Cow<'a, str>,
    /// For what a template wrote, the offsets at which marks stood, in order. `None` for raw text.
    pub marks: Option<Vec<usize>>,
}

impl<'a> Unmarked<'a> {
    /// Text in which every added token counts as one.
    pub fn raw(text: &'a str) -> Self {
        Self { text: text.into(), marks: None }
    }

    pub fn of(marked: &str) -> Self {
        let mut text = String::with_capacity(marked.len());
        let mut marks = Vec::new();
        let mut chars = marked.chars().peekable();
        while let Some(c) = chars.next() {
            if c != MARK || chars.next_if_eq(&MARK).is_some() {
                text.push(c);
            } else {
                marks.push(text.len());
            }
        }
        Self { text: text.into(), marks: Some(marks) }
    }

    /// Whether the control token that was found at `range` is one, and not somebody's text. A template spells
    /// its tokens exactly, so one that only normalises to its `spelling` is text too.
    pub fn means_control(&self, range: std::ops::Range<usize>, spelling: &str) -> bool {
        let Some(marks) = &self.marks else { return true };
        let next_mark = marks.get(marks.partition_point(|&mark| mark <= range.start));
        next_mark.is_none_or(|&mark| mark > range.end) && self.text[range].contains(spelling)
    }
}
