//! How one answer is generated: the caller's options, and the model's own settings for what they leave open.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::GenerateOptions;
use super::logprobs::MAX_LOGPROBS;
use crate::base::{Error, Result};
use crate::models::{Config, Model};
use crate::text::{Constraint, Splitter};

#[derive(Clone)]
pub(crate) struct Settings {
    /// `None` lets the answer run to its end token, or to the end of the context.
    pub max_tokens: Option<usize>,
    /// Whether an answer for whose `max_tokens` memory is short ends where memory does. Otherwise it is refused.
    pub may_end_early: bool,
    pub temperature: f64,
    pub top_k: usize,
    pub top_p: f64,
    pub min_p: f64,
    pub repetition_penalty: f64,
    pub presence_penalty: f64,
    pub frequency_penalty: f64,
    pub logit_bias: BTreeMap<u32, f64>,
    pub logprobs: Option<usize>,
    pub seed: Option<u64>,
    pub stop: Vec<String>,
    pub end_tokens: Vec<u32>,
    /// These three depend on the prompt; see `structure.rs`.
    pub splitter: Splitter,
    pub constraint: Option<Constraint>,
    /// Whether the special tokens that mark reasoning and calls are part of the text.
    pub shows_markers: bool,
}

impl Settings {
    /// The likeliest token each time, whatever the model's own settings are.
    pub fn greedy(max_tokens: usize, end_tokens: Vec<u32>) -> Self {
        Self {
            max_tokens: Some(max_tokens),
            may_end_early: false,
            temperature: 0.0,
            top_k: 1,
            top_p: 1.0,
            min_p: 0.0,
            repetition_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            logit_bias: BTreeMap::new(),
            logprobs: None,
            seed: None,
            stop: Vec::new(),
            end_tokens,
            splitter: Splitter::default(),
            constraint: None,
            shows_markers: false,
        }
    }

    /// What both leave open has transformers' value.
    pub fn new(model: &Model, options: &GenerateOptions) -> Result<Self> {
        model.expect_generator("generate")?;
        let file = &model.defaults().file;
        let temperature = match options.temperature {
            Some(temperature) => temperature,
            None if file.flag("do_sample")? => file.get("temperature")?.unwrap_or(1.0),
            None => 0.0,
        };
        // Without sampling, the model's settings for it are not read.
        let sampling = (temperature != 0.0).then_some(file);
        let settings = Self {
            max_tokens: or_own(options.max_tokens, Some(file), "max_new_tokens")?,
            temperature,
            top_k: or_own(options.top_k, sampling, "top_k")?.unwrap_or(50),
            top_p: or_own(options.top_p, sampling, "top_p")?.unwrap_or(1.0),
            min_p: or_own(options.min_p, sampling, "min_p")?.unwrap_or(0.0),
            repetition_penalty: or_own(options.repetition_penalty, Some(file), "repetition_penalty")?
                .unwrap_or(1.0),
            presence_penalty: options.presence_penalty,
            frequency_penalty: options.frequency_penalty,
            logit_bias: options.logit_bias.clone(),
            logprobs: options.logprobs,
            seed: options.seed,
            stop: if options.stop.is_empty() {
                file.list("stop_strings")?.unwrap_or_default()
            } else {
                options.stop.clone()
            },
            ..Self::greedy(0, model.end_tokens())
        };
        settings.check()?;
        if let Some(id) = options.logit_bias.keys().find(|&&id| id as usize >= model.vocabulary_size()) {
            let expected = format!("ids below {} in the logit bias", model.vocabulary_size());
            return Err(Error::argument("generate", expected, id));
        }
        check_supported(file, options, sampling.is_some())?;
        Ok(settings)
    }

    fn check(&self) -> Result<()> {
        let &Self { temperature, top_p, min_p, repetition_penalty: penalty, .. } = self;
        let &Self { presence_penalty: presence, frequency_penalty: frequency, .. } = self;
        let bias = self.logit_bias.values().copied().find(|bias| !(-100.0..=100.0).contains(bias));
        let logprobs = self.logprobs.unwrap_or(0);
        for (valid, expected, got) in [
            (presence.abs() <= 2.0, "a presence penalty from -2 to 2", presence),
            (frequency.abs() <= 2.0, "a frequency penalty from -2 to 2", frequency),
            (bias.is_none(), "a logit bias from -100 to 100", bias.unwrap_or(0.0)),
            (logprobs <= MAX_LOGPROBS, "at most 20 alternatives as logprobs", logprobs as f64),
            (temperature >= 0.0 && temperature.is_finite(), "a temperature from 0 on", temperature),
            ((0.0..=1.0).contains(&top_p), "a top-p from 0 to 1", top_p),
            ((0.0..=1.0).contains(&min_p), "a min-p from 0 to 1", min_p),
            (penalty > 0.0 && (penalty as f32).is_normal(), "a positive repetition penalty", penalty),
        ] {
            if !valid {
                return Err(Error::argument("generate", expected, got));
            }
        }
        Ok(())
    }
}

fn or_own<T: DeserializeOwned>(given: Option<T>, file: Option<&Config>, key: &str) -> Result<Option<T>> {
    match (given, file) {
        (None, Some(file)) => file.get(key),
        (given, _) => Ok(given),
    }
}

/// Refuses those of the model's settings that would change this answer, and that are not implemented.
fn check_supported(file: &Config, options: &GenerateOptions, samples: bool) -> Result<()> {
    let refuse = |neutral: Value, way_out: &str| {
        let mut neutral = neutral.as_object().into_iter().flatten();
        match neutral.find(|(key, value)| file.expect(key, (*value).clone()).is_err()) {
            Some((key, _)) => {
                Err(file.unsupported(format!("{key} = {} is not supported; {way_out}", file.values[key])))
            }
            None => Ok(()),
        }
    };
    let chose_decoding = options.top_k.is_some()
        || [options.temperature, options.top_p, options.min_p].iter().any(Option::is_some);
    if !chose_decoding {
        refuse(json!({ "num_beams": 1 }), "give a temperature, such as 0 for the likeliest tokens")?;
    }
    if samples && file.flag("do_sample")? {
        let cutoffs = json!({ "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0 });
        refuse(cutoffs, "give a temperature of 0, or remove it from a copy of the model")?;
    }
    let constraints = json!({
        "no_repeat_ngram_size": 0, "min_length": 0, "min_new_tokens": 0, "bad_words_ids": [], "suppress_tokens": [],
        "begin_suppress_tokens": [], "sequence_bias": [], "forced_bos_token_id": null, "forced_eos_token_id": null,
    });
    refuse(constraints, "remove it from a copy of the model")
}
