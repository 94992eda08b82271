//! Reads values as models write them outside JSON: in Python's notation, in Gemma's, or in a mix of those and JSON's.

use serde_json::{Map, Value};

use super::GEMMA_QUOTE;

const MAX_DEPTH: usize = 64;

/// The text that is yet to be read. Every method first passes over white space.
pub(super) struct Literals<'a>(pub &'a str);

impl<'a> Literals<'a> {
    /// The one value that all of `text` is.
    pub fn whole(text: &'a str) -> Option<Value> {
        let mut literals = Self(text);
        literals.value(0).filter(|_| literals.is_done())
    }

    pub fn is_done(&self) -> bool {
        self.0.trim().is_empty()
    }

    /// Takes `expected` if it comes next.
    pub fn take(&mut self, expected: &str) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(expected)?;
        Some(())
    }

    /// Takes what comes before the first of `ends`.
    pub fn word(&mut self, ends: &[char]) -> Option<&'a str> {
        let (word, rest) = self.0.split_at(self.0.find(ends).unwrap_or(self.0.len()));
        self.0 = rest;
        Some(word.trim()).filter(|word| !word.is_empty())
    }

    /// Has `item` read each of the items up to `close`, which have commas between them.
    pub fn items(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        while self.take(close).is_none() {
            item(self)?;
            if self.take(",").is_none() {
                return self.take(close);
            }
        }
        Some(())
    }

    /// The keys and values up to `close`. A key may lack quotes.
    pub fn members(&mut self, sign: char, close: &str, depth: usize) -> Option<Value> {
        let mut members = Map::new();
        self.items(close, |this| {
            let key = this.string().or_else(|| this.word(&[sign]).map(str::to_owned))?;
            this.take(sign.encode_utf8(&mut [0; 4]))?;
            members.insert(key, this.value(depth + 1)?);
            Some(())
        })?;
        Some(members.into())
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        if let Some(text) = self.string() {
            return Some(text.into());
        }
        if self.take("{").is_some() {
            return self.members(':', "}", depth);
        }
        if self.take("[").is_some() {
            let mut items = Vec::new();
            self.items("]", |this| this.value(depth + 1).map(|item| items.push(item)))?;
            return Some(items.into());
        }
        match self.word(&[',', ']', '}', ')'])? {
            "True" => Some(true.into()),
            "False" => Some(false.into()),
            "None" => Some(Value::Null),
            word => serde_json::from_str(word).ok(),
        }
    }

    /// Takes nothing unless a whole string comes next.
    fn string(&mut self) -> Option<String> {
        let text = self.0.trim_start();
        if let Some(rest) = text.strip_prefix(GEMMA_QUOTE) {
            let (inside, rest) = rest.split_once(GEMMA_QUOTE)?;
            self.0 = rest;
            return Some(inside.to_owned());
        }
        let mut chars = text.chars();
        let quote = chars.next().filter(|first| ['"', '\''].contains(first))?;
        // It is respelt as JSON, which has nearly all of Python's escapes.
        let mut json = String::from('"');
        loop {
            match chars.next()? {
                c if c == quote => break,
                '\\' => match chars.next()? {
                    '\'' => json.push('\''),
                    'x' => json.push_str("\\u00"),
                    c if "\"\\/bfnrtu".contains(c) => json.extend(['\\', c]),
                    c => json.extend(['\\', '\\', c]),
                },
                c if c == '"' || c < ' ' => json += &format!("\\u{:04x}", u32::from(c)),
                c => json.push(c),
            }
        }
        let inside = serde_json::from_str(&(json + "\"")).ok()?;
        self.0 = chars.as_str();
        Some(inside)
    }
}
