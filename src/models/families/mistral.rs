//! Mistral: Llama with one sliding window for all layers, if any.

use serde_json::json;

use super::llama;
use crate::base::Result;
use crate::models::config::Config;
use crate::models::decoder::DecoderSpec;

pub(super) fn read(config: &Config) -> Result<(DecoderSpec, usize)> {
    let defaults =
        json!({ "num_key_value_heads": 8, "max_position_embeddings": 131_072, "sliding_window": 4096 });
    let config = config.with_defaults(defaults);
    let (mut spec, context) = llama::plain(&config)?;
    let slides = config.optional_size("sliding_window")?.is_some();
    llama::set_windows(&config, &mut spec.layers, |_| slides)?;
    Ok((spec, context))
}
