//! How a model's publisher wants it to generate.

use super::config::Config;
use crate::base::Result;

#[derive(Clone, Debug)]
pub(crate) struct Defaults {
    pub end_tokens: Vec<u32>,
    /// `generation_config.json`, or else `config.json`. Its other settings are read only to generate, so that
    /// they stop no other job.
    pub file: Config,
}

impl Defaults {
    pub fn read(config: &Config, generation: Option<&Config>) -> Result<Self> {
        let nested = config.nested("text_config")?;
        let mut end_tokens = None;
        for file in generation.into_iter().chain([config]).chain(&nested) {
            if end_tokens.is_none() {
                end_tokens = file.list("eos_token_id")?;
            }
        }
        Ok(Self { end_tokens: end_tokens.unwrap_or_default(), file: generation.unwrap_or(config).clone() })
    }
}
