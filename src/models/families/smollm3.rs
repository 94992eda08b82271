//! SmolLM3: Llama, with some layers that have no RoPE.

use serde_json::json;

use super::llama;
use super::shared::set_windows;
use crate::base::Result;
use crate::models::config::Config;
use crate::models::transformer::TransformerSpec;

pub(super) fn read(config: &Config) -> Result<TransformerSpec> {
    let config = config.with_defaults(json!({
        "num_key_value_heads": 4, "max_position_embeddings": 32_768, "rope_theta": 2e6, "no_rope_layer_interval": 4,
        "tie_word_embeddings": true,
    }));
    let mut spec = llama::read(&config)?;
    let count = spec.layers.len();
    let interval = config.size("no_rope_layer_interval")?;
    // Despite its name, this list has a one where a layer has RoPE.
    let listed: Option<Vec<u8>> = config.get("no_rope_layers")?;
    let turns =
        listed.unwrap_or_else(|| (1..=count).map(|number| u8::from(number % interval != 0)).collect());
    if turns.len() < count {
        return Err(config.invalid(format!("no_rope_layers does not list {count} layers")));
    }
    for (layer, &turns) in spec.layers.iter_mut().zip(&turns) {
        layer.rope.take_if(|_| turns == 0);
    }
    let slides = config.flag("use_sliding_window")? && config.optional_size("sliding_window")?.is_some();
    set_windows(&config, &mut spec.layers, |i| slides && turns[i] == 0)?;
    Ok(spec)
}
