//! How a model's publisher wants it to generate.

use serde_json::{Value, json};

use super::config::Config;
use crate::Result;

#[derive(Clone, Debug)]
pub(crate) struct Defaults {
    pub end_tokens: Vec<u32>,
    pub temperature: f64,
    pub top_k: usize,
    pub top_p: f64,
    pub repetition_penalty: f64,
    pub max_tokens: usize,
}

impl Defaults {
    /// From `generation_config.json`, or else `config.json`, with transformers' values where both are silent.
    pub fn read(config: &Config, generation: Option<&Config>) -> Result<Self> {
        let nested = config.nested("text_config")?;
        let mut end_tokens = None;
        for file in generation.into_iter().chain([config]).chain(&nested) {
            end_tokens = end_tokens.or(file.ids("eos_token_id")?);
        }
        let file = generation.unwrap_or(config);
        let samples = file.flag("do_sample")?;
        let always = json!({
            "num_beams": 1, "no_repeat_ngram_size": 0, "min_length": 0, "min_new_tokens": 0, "stop_strings": [],
            "bad_words_ids": [], "suppress_tokens": [], "begin_suppress_tokens": [], "sequence_bias": [],
            "forced_bos_token_id": null, "forced_eos_token_id": null,
        });
        let when_sampling = json!({ "typical_p": 1, "min_p": 0, "epsilon_cutoff": 0, "eta_cutoff": 0 });
        for neutral in [always].iter().chain(samples.then_some(&when_sampling)).filter_map(Value::as_object) {
            neutral.iter().try_for_each(|(key, value)| file.expect(key, value.clone()))?;
        }
        Ok(Self {
            end_tokens: end_tokens.unwrap_or_default(),
            temperature: if samples { file.get("temperature")?.unwrap_or(1.0) } else { 0.0 },
            top_k: file.get("top_k")?.unwrap_or(50),
            top_p: file.get("top_p")?.unwrap_or(1.0),
            repetition_penalty: file.get("repetition_penalty")?.unwrap_or(1.0),
            max_tokens: file.get("max_new_tokens")?.unwrap_or(256),
        })
    }
}
