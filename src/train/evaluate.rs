//! Measures a model on held-out data: its loss, and the answers that it really gives.

use serde::Serialize;

use super::data::{Content, Record};
use super::examples::{Example, Examples};
use super::loss::{Meter, default_budget};
use crate::base::options::options;
use crate::base::{Error, Result};
use crate::engine::{GenerateOptions, StopReason};
use crate::models::Model;
use crate::train::Dataset;

options! {
    /// How to [`evaluate`](Model::evaluate).
    pub struct EvaluateOptions {
        /// The most tokens in an answer. The default is twice those of the expected one, and at least 256.
        max_tokens: Option<usize> as Into = None,
    }
}

/// How a model did on a data set.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct EvaluationReport {
    /// The mean cross-entropy of the counted tokens, as training measures it on validation data.
    pub loss: f32,
    /// The share of `examples` that match, from 0 to 1. `None` if the data has only texts, and so no answers.
    pub exact_match: Option<f64>,
    /// One for each record that has an answer, in the data's order.
    pub examples: Vec<EvaluatedExample>,
}

/// A record's last wanted answer, and the one that the model gave in its place.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EvaluatedExample {
    /// The line that the record starts on.
    pub line: usize,
    /// The message before the answer.
    pub prompt: String,
    /// The data's answer.
    pub expected: String,
    /// The model's, taking the likeliest token each time.
    pub answer: String,
    /// Whether the two are the same, but for white space at their ends.
    pub matches: bool,
    /// Why the model's answer ended.
    pub stop_reason: StopReason,
}

/// A run of [`Model::evaluate`]. The work is done by [`next`](Self::next) and [`finish`](Self::finish).
pub struct Evaluation {
    model: Model,
    options: EvaluateOptions,
    data: Dataset,
    examples: Examples,
    /// The places in `examples` of those that have an answer.
    questions: Vec<usize>,
    answered: Vec<EvaluatedExample>,
}

impl Model {
    /// Starts to measure this model on `data`. To see what an adapter has changed, evaluate
    /// [`without_adapter`](Self::without_adapter) too.
    ///
    /// ```no_run
    /// # pollster::block_on(async {
    /// # use brainfloat::{Dataset, Device, Model};
    /// # let device = Device::new(&Default::default()).await?;
    /// let model = Model::load(&device, "HuggingFaceTB/SmolLM2-135M-Instruct", &Default::default()).await?;
    /// let report = model.evaluate(&Dataset::read("test.jsonl")?, &Default::default())?.finish().await?;
    /// println!("loss {}, exact matches {:?}", report.loss, report.exact_match);
    /// # Ok::<_, brainfloat::Error>(()) }).unwrap();
    /// ```
    pub fn evaluate(&self, data: &Dataset, options: &EvaluateOptions) -> Result<Evaluation> {
        self.expect_decoder_only("evaluate")?;
        let examples = Examples::new(self, data, None)?;
        let has_answer = |at: &usize| last_exchange(&data.records[examples.all[*at].record]).is_some();
        Ok(Evaluation {
            model: self.clone(),
            options: options.clone(),
            data: data.clone(),
            questions: (0..examples.all.len()).filter(has_answer).collect(),
            examples,
            answered: Vec::new(),
        })
    }
}

impl Evaluation {
    /// How many answers the model has to give in all.
    pub fn questions(&self) -> usize {
        self.questions.len()
    }

    /// Has the model give one more answer. `None` means that it has given them all.
    pub async fn next(&mut self) -> Result<Option<&EvaluatedExample>> {
        let Some(&at) = self.questions.get(self.answered.len()) else { return Ok(None) };
        let answered = self.answer(&self.examples.all[at]).await?;
        self.answered.push(answered);
        Ok(self.answered.last())
    }

    /// Gets the answers that are left, and measures the loss.
    pub async fn finish(&mut self) -> Result<EvaluationReport> {
        while self.next().await?.is_some() {}
        let meter = Meter {
            model: &self.model,
            budget: default_budget(&self.model),
            network: || self.model.network().adapted(&mut |_| Ok(())),
        };
        let (loss, _) = meter.measure(&self.examples.texts().collect::<Vec<_>>(), false).await?;
        if !loss.is_finite() {
            let message =
                "the loss is not finite; the model's weights may be damaged, or need bf16's range".into();
            return Err(Error::Overflow { message });
        }
        let examples = self.answered.clone();
        let matches = examples.iter().filter(|example| example.matches).count();
        let exact_match = (!examples.is_empty()).then(|| matches as f64 / examples.len() as f64);
        Ok(EvaluationReport { loss, exact_match, examples })
    }

    async fn answer(&self, example: &Example) -> Result<EvaluatedExample> {
        let record = &self.data.records[example.record];
        let (prompt, plain_answer) = last_exchange(record).expect("only such records are asked");
        let text = example.texts.last().expect("an example has a text");
        let first = text.counts.iter().rposition(|&counts| !counts).map_or(1, |last| last + 1);
        let (prompt_ids, answer_ids) = text.ids.split_at(first);

        let max_tokens = self.options.max_tokens.unwrap_or((2 * answer_ids.len()).max(256));
        let options = GenerateOptions::default().temperature(0.0).max_tokens(max_tokens);
        let mut generation = self.model.generate(prompt_ids.to_vec(), &options)?;
        let answer = generation.finish().await?.to_owned();

        // A template may write more than the answer's text, such as its tool calls.
        let tokenizer = self.model.tokenizer()?;
        let end = answer_ids.iter().position(|&id| tokenizer.is_end(id)).unwrap_or(answer_ids.len());
        let written = tokenizer.decode(&answer_ids[..end])?;
        let expected = plain_answer.unwrap_or(&written).to_owned();
        Ok(EvaluatedExample {
            line: record.line,
            prompt: prompt.to_owned(),
            matches: [&expected, &written].iter().any(|right| right.trim() == answer.trim()),
            stop_reason: generation.stop_reason().expect("the answer has ended"),
            expected,
            answer,
        })
    }
}

impl std::fmt::Debug for Evaluation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Evaluation({} of {} answers)", self.answered.len(), self.questions.len())
    }
}

/// The message before a record's last wanted answer, and that answer if it is nothing but text.
fn last_exchange(record: &Record) -> Option<(&str, Option<&str>)> {
    match &record.content {
        Content::Completion { prompt, completion } => Some((prompt, Some(completion))),
        Content::Chat(chat) => {
            let turn = chat.wanted.iter().rposition(|&wanted| wanted)?;
            let prompt = chat.messages[..turn].last().map_or("", |message| &message.content);
            let answer = &chat.messages[turn];
            Some((prompt, answer.fields.is_empty().then_some(&answer.content)))
        }
        Content::Text(_) | Content::Document(_) => None,
    }
}
