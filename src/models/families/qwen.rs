//! Qwen2 and 2.5, whose queries, keys and values have biases, and Qwen3, which normalises each head instead.

use serde_json::json;

use super::llama;
use crate::base::Result;
use crate::models::config::Config;
use crate::models::decoder::DecoderSpec;

pub(super) fn read_qwen2(config: &Config) -> Result<(DecoderSpec, usize)> {
    let (spec, context) = shared(config)?;
    Ok((DecoderSpec { qkv_bias: true, ..spec }, context))
}

pub(super) fn read_qwen3(config: &Config) -> Result<(DecoderSpec, usize)> {
    let (spec, context) = shared(&config.with_defaults(json!({ "head_dim": 128 })))?;
    let bias = config.flag("attention_bias")?;
    Ok((DecoderSpec { qk_norm: true, qkv_bias: bias, output_bias: bias, ..spec }, context))
}

fn shared(config: &Config) -> Result<(DecoderSpec, usize)> {
    let defaults =
        json!({ "num_key_value_heads": 32, "max_position_embeddings": 32_768, "sliding_window": 4096 });
    let config = config.with_defaults(defaults);
    let (mut spec, context) = llama::plain(&config)?;
    let slides = config.flag("use_sliding_window")? && config.optional_size("sliding_window")?.is_some();
    let first_sliding = config.get("max_window_layers")?.unwrap_or(28);
    llama::set_windows(&config, &mut spec.layers, |i| slides && i >= first_sliding)?;
    Ok((spec, context))
}
