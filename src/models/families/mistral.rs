//! Mistral: Llama with one sliding window for all layers, if any.

use serde_json::json;

use super::llama;
use super::shared::set_windows;
use crate::base::Result;
use crate::models::config::Config;
use crate::models::transformer::TransformerSpec;

pub(super) fn read(config: &Config) -> Result<TransformerSpec> {
    let defaults =
        json!({ "num_key_value_heads": 8, "max_position_embeddings": 131_072, "sliding_window": 4096 });
    let config = config.with_defaults(defaults);
    let mut spec = llama::plain(&config)?;
    let slides = config.optional_size("sliding_window")?.is_some();
    set_windows(&config, &mut spec.layers, |_| slides)?;
    Ok(spec)
}
