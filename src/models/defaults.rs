//! How a model's publisher wants it to generate.

use serde_json::Value;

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
        file.expect("num_beams", 1)?;
        file.expect("no_repeat_ngram_size", 0)?;
        file.expect("typical_p", 1.0)?;
        file.expect("min_p", 0.0)?;
        for key in [
            "bad_words_ids",
            "suppress_tokens",
            "begin_suppress_tokens",
            "forced_bos_token_id",
            "sequence_bias",
        ] {
            file.expect(key, Value::Null)?;
        }
        Ok(Self {
            end_tokens: end_tokens.unwrap_or_default(),
            temperature: if file.flag("do_sample")? { file.get("temperature")?.unwrap_or(1.0) } else { 0.0 },
            top_k: file.get("top_k")?.unwrap_or(50),
            top_p: file.get("top_p")?.unwrap_or(1.0),
            repetition_penalty: file.get("repetition_penalty")?.unwrap_or(1.0),
            max_tokens: file.get("max_new_tokens")?.unwrap_or(256),
        })
    }
}
