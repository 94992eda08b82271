//! Shows training data as the model will see it.

use serde::Serialize;

use super::Training;
use super::examples::Text;
use crate::base::Result;
use crate::text::Tokenizer;

/// What a run will train on.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Preview {
    /// How the data was understood; see [`Dataset::description`](crate::Dataset::description).
    pub data: String,
    /// The same for the validation data.
    pub validation: Option<String>,
    /// How many steps the run has.
    pub steps: u32,
    /// How many examples are trained on.
    pub examples: usize,
    /// How many records have nothing to learn.
    pub skipped: usize,
    /// How many examples were cut at the maximum length.
    pub truncated: usize,
    /// The tokens of all the examples.
    pub tokens: usize,
    /// How many of them count towards the loss.
    pub counted_tokens: usize,
    /// The tokens of the longest text.
    pub longest: usize,
    /// The texts of the first examples. An example has several where the chat template rewrites earlier turns.
    pub texts: Vec<PreviewText>,
}

/// One text that the model reads from its start.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PreviewText {
    /// The line that its record starts on.
    pub line: usize,
    /// Its parts, which count and do not count by turns.
    pub spans: Vec<PreviewSpan>,
}

/// Neighbouring tokens that all count towards the loss, or of which none does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PreviewSpan {
    /// Their text, special tokens included.
    pub text: String,
    /// Their ids.
    pub tokens: Vec<u32>,
    /// Whether they count.
    pub counted: bool,
}

impl Training {
    /// How the data was understood, with its first `count` examples in the file's order. It trains nothing.
    pub fn preview(&self, count: usize) -> Result<Preview> {
        let tokenizer = self.model.tokenizer()?;
        let mut texts = Vec::new();
        for example in self.data.all.iter().take(count) {
            let line = self.sources.data.records[example.record].line;
            for text in &example.texts {
                texts.push(PreviewText { line, spans: spans(tokenizer, text)? });
            }
        }
        let lengths = || self.data.texts().map(|text| text.ids.len());
        Ok(Preview {
            data: self.sources.data.description().into(),
            validation: self.sources.validation.as_ref().map(|data| data.description().into()),
            steps: self.report.steps,
            examples: self.report.examples,
            skipped: self.report.skipped,
            truncated: self.report.truncated,
            tokens: lengths().sum(),
            counted_tokens: self.data.texts().flat_map(|text| &text.counts).filter(|&&counts| counts).count(),
            longest: lengths().max().unwrap_or(0),
            texts,
        })
    }
}

fn spans(tokenizer: &Tokenizer, text: &Text) -> Result<Vec<PreviewSpan>> {
    let mut spans = Vec::new();
    let (mut done, mut shown) = (0, String::new());
    for run in text.counts.chunk_by(|a, b| a == b) {
        let tokens = text.ids[done..done + run.len()].to_vec();
        done += run.len();
        // A token's text depends on what is before it, so each span is cut from the text up to its end.
        let so_far = tokenizer.decode_all(&text.ids[..done])?;
        let text = match so_far.strip_prefix(&shown) {
            Some(new) => new.to_owned(),
            None => tokenizer.decode_all(&tokens)?,
        };
        spans.push(PreviewSpan { text, tokens, counted: run[0] });
        shown = so_far;
    }
    Ok(spans)
}
