//! Granite: Llama with four constant factors. Those of Granite 4 that have neither Mamba layers nor experts are the
//! same under other names.

use serde_json::json;

use super::shared::layers_of_type;
use super::{WAY_OUT, llama};
use crate::base::Result;
use crate::models::config::Config;
use crate::models::transformer::{HeadSpec, Names, TransformerSpec};

const HYBRID: Names = Names {
    up: &["shared_mlp.input_linear"],
    down: "shared_mlp.output_linear",
    mlx_renames_mlp: true,
    ..Names::LLAMA
};

pub(super) fn read(config: &Config) -> Result<TransformerSpec> {
    let mut spec = llama::read(config)?;
    let factor = |key| config.optional_positive(key).map(|factor| factor.filter(|&factor| factor != 1.0));
    spec.input.scale = factor("embedding_multiplier")?;
    spec.attention.scale = factor("attention_multiplier")?.unwrap_or(1.0);
    spec.residual_scale = factor("residual_multiplier")?;
    let divisor = factor("logits_scaling")?;
    spec.head = spec.head.map(|head| HeadSpec { divisor, ..head });
    Ok(spec)
}

pub(super) fn read_hybrid(config: &Config) -> Result<TransformerSpec> {
    let config = config.with_defaults(json!({ "num_local_experts": 8, "shared_intermediate_size": 1024 }));
    let intermediate = config.size("shared_intermediate_size")?;
    let mut spec = read(&config.clone().with("intermediate_size", intermediate).with("mlp_bias", false))?;
    let has_mamba = layers_of_type(&config, "mamba", spec.layers.len(), |_| true)?.contains(&true);
    if has_mamba || config.get("num_local_experts")?.is_some_and(|count: usize| count > 0) {
        return Err(
            config.unsupported(format!("Granite with Mamba layers or experts is not supported; {WAY_OUT}"))
        );
    }
    if config.get::<String>("position_embedding_type")?.is_none_or(|kind| kind != "rope") {
        spec.layers.iter_mut().for_each(|layer| layer.rope = None);
    }
    Ok(TransformerSpec { names: &HYBRID, ..spec })
}
