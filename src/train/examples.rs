//! Turns records into tokens, and marks those that count towards the loss.
//!
//! What counts is each wanted answer's whole text and its end, after the very tokens that would ask for it.

use super::answer::{Answers, Exchange};
use super::cross_entropy::Texts;
use super::data::{Chat, Content, Dataset, Record, at_line};
use crate::base::{Error, Result};
use crate::models::Model;
use crate::text::{Message, Tokenizer};

/// The tokens in a window of a plain text file, unless a maximum length is given.
const WINDOW: usize = 1024;

#[derive(Default)]
pub(super) struct Text {
    pub ids: Vec<u32>,
    /// For each token, whether predicting it counts.
    pub counts: Vec<bool>,
}

impl Text {
    /// Appends the rest of `ids`, which start with this text's, and counts those from `first` on.
    pub fn grow(&mut self, ids: Vec<u32>, first: usize) {
        // Nothing predicts a text's first token.
        self.counts.extend((self.ids.len()..ids.len()).map(|token| token >= first.max(1)));
        self.ids = ids;
    }

    pub fn new(ids: Vec<u32>, first: usize) -> Self {
        let mut text = Self::default();
        text.grow(ids, first);
        text
    }

    /// Cuts it after the last token that counts within `max_length`.
    pub fn truncate(&mut self, max_length: usize) {
        let len = self.counts.iter().take(max_length).rposition(|&counts| counts).map_or(0, |last| last + 1);
        // Copies have no spare room, and all examples stay in memory.
        self.ids = self.ids[..len].to_vec();
        self.counts = self.counts[..len].to_vec();
    }

    /// Appends it to `texts`, but for its last token, which predicts nothing.
    pub fn pack(&self, texts: &mut Texts) {
        for position in 0..self.ids.len() - 1 {
            if self.counts[position + 1] {
                texts.counted.push(texts.ids.len() as u32);
                texts.labels.push(self.ids[position + 1]);
            }
            texts.ids.push(self.ids[position]);
        }
        texts.lengths.push(self.ids.len() - 1);
    }
}

pub(super) struct Example {
    /// Its place among the data set's records.
    pub record: usize,
    /// One text, unless the chat template rewrites a turn once another follows it.
    pub texts: Vec<Text>,
}

/// The examples of a data set that have something to learn.
pub(super) struct Examples {
    pub all: Vec<Example>,
    pub skipped: usize,
    pub truncated: usize,
}

impl Examples {
    /// With a `max_length`, a longer record is cut. Without one, a text that passes the context goes in windows,
    /// and a chat that does is an error.
    pub fn new(model: &Model, data: &Dataset, max_length: Option<usize>) -> Result<Self> {
        let maker = Maker {
            tokenizer: model.tokenizer()?,
            model,
            limit: max_length.unwrap_or(usize::MAX).min(model.context()),
            cuts: max_length.is_some(),
        };
        let mut examples = Self { all: Vec::new(), skipped: 0, truncated: 0 };
        for (index, record) in data.records.iter().enumerate() {
            let added = examples.add(&maker, index, record);
            added.map_err(|error| at_line(&data.name, record.line, &reason(error)))?;
        }
        if examples.all.is_empty() {
            let within =
                max_length.map(|_| format!(" in its first {} tokens", maker.limit)).unwrap_or_default();
            let cause = format!(
                "all {} examples were skipped, as none has an answer to learn{within}",
                examples.skipped
            );
            return Err(Error::format(&data.name, cause));
        }
        Ok(examples)
    }

    fn add(&mut self, maker: &Maker, index: usize, record: &Record) -> Result<()> {
        let before = self.all.len();
        for mut texts in maker.examples_of(record)? {
            let longest = texts.iter().map(|text| text.ids.len()).max().unwrap_or(0);
            if longest > maker.limit && !maker.cuts {
                return Err(Error::Context { tokens: longest, context: maker.limit });
            }
            for text in &mut texts {
                text.truncate(maker.limit);
            }
            texts.retain(|text| !text.ids.is_empty());
            for text in &texts {
                maker.model.check_ids("finetune", &text.ids)?;
            }
            if !texts.is_empty() {
                self.truncated += usize::from(longest > maker.limit);
                self.all.push(Example { record: index, texts });
            }
        }
        self.skipped += usize::from(self.all.len() == before);
        Ok(())
    }

    pub fn texts(&self) -> impl Iterator<Item = &Text> {
        self.all.iter().flat_map(|example| &example.texts)
    }
}

/// Why a record cannot be used.
fn reason(error: Error) -> String {
    let Error::Context { tokens, context } = error else { return error.to_string() };
    let option = if cfg!(target_arch = "wasm32") { "maxLength" } else { "--max-length" };
    format!(
        "the example has {tokens} or more tokens, which do not fit in the context of {context}; shorten it, or \
         train with {option} to cut it"
    )
}

struct Maker<'a> {
    model: &'a Model,
    tokenizer: &'a Tokenizer,
    /// The most tokens in a text. One that has more is left unfinished, soon after them.
    limit: usize,
    cuts: bool,
}

impl Maker<'_> {
    /// The texts of each example that `record` gives.
    fn examples_of(&self, record: &Record) -> Result<Vec<Vec<Text>>> {
        Ok(match &record.content {
            _ if !record.wanted => Vec::new(),
            Content::Chat(chat) => vec![self.chat(chat)?],
            Content::Completion { prompt, completion } if self.tokenizer.has_chat_template() => {
                vec![self.chat(&Chat::of_exchange(prompt, completion))?]
            }
            Content::Completion { prompt, completion } => vec![vec![self.completion(prompt, completion)?]],
            Content::Text(text) if self.cuts => vec![vec![Text::new(self.plain(text, self.limit)?, 0)]],
            Content::Text(text) => self.windows(text, self.limit)?,
            Content::Document(text) => {
                self.windows(text, if self.cuts { self.limit } else { self.limit.min(WINDOW) })?
            }
        })
    }

    /// Raw text's ids, with one start token even if the text spells its own.
    fn started(&self, text: &str, limit: usize) -> Result<Vec<u32>> {
        let start = self.tokenizer.start_tokens();
        let ids = self.tokenizer.encode_raw_from(text, 0, limit)?;
        Ok(if ids.starts_with(start) { ids } else { [start, &ids].concat() })
    }

    /// The token that ends a text without a template.
    fn end_of_text(&self) -> Result<u32> {
        let end = self.tokenizer.end_of_text().or(self.model.end_tokens().first().copied());
        end.ok_or_else(|| Error::argument("finetune", "a model with an end token", "one without"))
    }

    fn ended(&self, mut ids: Vec<u32>) -> Result<Vec<u32>> {
        let end = self.end_of_text()?;
        if ids.last() != Some(&end) {
            ids.push(end);
        }
        Ok(ids)
    }

    fn plain(&self, text: &str, limit: usize) -> Result<Vec<u32>> {
        self.ended(self.started(text, limit)?)
    }

    fn completion(&self, prompt: &str, completion: &str) -> Result<Text> {
        let mut ids = self.started(prompt, self.limit)?;
        let first = ids.len();
        ids.extend(self.tokenizer.encode_raw_from(
            &[prompt, completion].concat(),
            prompt.len(),
            self.limit,
        )?);
        Ok(Text::new(self.ended(ids)?, first))
    }

    /// A text in examples of at most `size` tokens, in which each of its tokens counts once. Each later one
    /// begins with the start token and the last token of the one before.
    fn windows(&self, text: &str, size: usize) -> Result<Vec<Vec<Text>>> {
        let ids = self.plain(text, usize::MAX)?;
        let start = self.tokenizer.start_tokens();
        let start = if size > start.len() + 1 { start } else { &[] };
        let mut done = size.min(ids.len());
        let mut windows = vec![vec![Text::new(ids[..done].to_vec(), 0)]];
        while done < ids.len() {
            let end = ids.len().min(done + size.saturating_sub(start.len() + 1).max(1));
            windows.push(vec![Text::new([start, &ids[done - 1..end]].concat(), start.len() + 1)]);
            done = end;
        }
        Ok(windows)
    }

    fn chat(&self, chat: &Chat) -> Result<Vec<Text>> {
        let tokenizer = self.tokenizer;
        let messages: Vec<_> = chat.messages.iter().map(|message| self.marked(message)).collect();
        let tools = chat.tools.as_ref().map(|tools| tokenizer.mark_json(tools));
        let answers = Answers { tokenizer, tools: tools.as_ref() };
        let mut texts: Vec<Text> = Vec::new();
        for turn in (0..messages.len()).filter(|&turn| chat.wanted[turn]) {
            if texts.is_empty() {
                answers.check_tools_are_shown(&messages[..=turn])?;
            }
            let Exchange { text, start } = answers.exchange(&messages[..turn], &messages[turn])?;
            let mut ids = tokenizer.encode_rendered_from(&text[..start], 0, self.limit)?;
            let first = ids.len();
            ids.extend(self.up_to_end(tokenizer.encode_rendered_from(&text, start, self.limit)?)?);
            match texts.last_mut().filter(|text| ids[..first].starts_with(&text.ids)) {
                Some(text) => text.grow(ids, first),
                None => texts.push(Text::new(ids, first)),
            }
            if first >= self.limit {
                break;
            }
        }
        Ok(texts)
    }

    /// `message`, marked. Data that was made for a trainer without templates has an end token after each answer,
    /// and that is taken as the answer's end.
    fn marked(&self, message: &Message) -> Message {
        let content = message.content.trim_end();
        let mut ends = self.tokenizer.end_spellings().filter(|_| message.is_answer());
        match ends.find_map(|end| content.strip_suffix(end)) {
            Some(content) => self.tokenizer.mark(&Message { content: content.into(), ..message.clone() }),
            None => self.tokenizer.mark(message),
        }
    }

    /// A turn's ids up to its end token and any white space after that. Where the template writes no end token,
    /// the model could not learn to stop, so one is added.
    fn up_to_end(&self, mut ids: Vec<u32>) -> Result<Vec<u32>> {
        let Some(end) = ids.iter().position(|&id| self.tokenizer.is_end(id)) else { return self.ended(ids) };
        let is_blank =
            |id: &&u32| self.tokenizer.decode_all(&[**id]).is_ok_and(|text| text.trim().is_empty());
        ids.truncate(end + 1 + ids[end + 1..].iter().take_while(is_blank).count());
        Ok(ids)
    }
}
