//! Qwen2 and 2.5, whose queries, keys and values have biases, and Qwen3, which normalises each head instead and may
//! have experts.

use serde_json::json;

use super::llama;
use super::shared::set_windows;
use crate::base::Result;
use crate::kernels::{MAX_DEPTH, MAX_EXPERTS};
use crate::models::config::Config;
use crate::models::transformer::{ExpertsSpec, TransformerSpec};

pub(super) fn read_qwen2(config: &Config) -> Result<TransformerSpec> {
    let mut spec = shared(config)?;
    spec.attention.qkv_bias = true;
    Ok(spec)
}

pub(super) fn read_qwen3(config: &Config) -> Result<TransformerSpec> {
    let mut spec = shared(&config.with_defaults(json!({ "head_dim": 128 })))?;
    spec.set_attention_bias(config.flag("attention_bias")?);
    spec.attention.qk_norm = true;
    Ok(spec)
}

pub(super) fn read_qwen3_moe(config: &Config) -> Result<TransformerSpec> {
    let config = config.with_defaults(json!({
        "num_key_value_heads": 4, "head_dim": null, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
        "decoder_sparse_step": 1, "num_experts": config.get("num_local_experts")?.unwrap_or(128),
    }));
    config.expect("hidden_act", "silu")?;
    // Here a window is for every layer.
    let mut spec = read_qwen3(&config.clone().with("max_window_layers", 0))?;
    let [count, chosen] = [config.size("num_experts")?, config.size("num_experts_per_tok")?];
    let intermediate = config.size("moe_intermediate_size")?;
    if chosen > count || count > MAX_EXPERTS || spec.hidden.max(2 * intermediate) > MAX_DEPTH {
        let limits = format!("up to {MAX_EXPERTS} experts, of widths up to {MAX_DEPTH}");
        return Err(
            config.unsupported(format!("{chosen} of {count} such experts cannot be chosen; {limits} can"))
        );
    }
    let experts = ExpertsSpec { count, chosen, renormalizes: config.flag("norm_topk_prob")? };
    let step = config.size("decoder_sparse_step")?;
    let dense: Vec<usize> = config.get("mlp_only_layers")?.unwrap_or_default();
    for (_, layer) in
        spec.layers.iter_mut().enumerate().filter(|(i, _)| (i + 1) % step == 0 && !dense.contains(i))
    {
        layer.experts = Some(experts);
        layer.intermediate = intermediate;
    }
    Ok(spec)
}

fn shared(config: &Config) -> Result<TransformerSpec> {
    let defaults =
        json!({ "num_key_value_heads": 32, "max_position_embeddings": 32_768, "sliding_window": 4096 });
    let config = config.with_defaults(defaults);
    let mut spec = llama::plain(&config)?;
    let slides = config.flag("use_sliding_window")? && config.optional_size("sliding_window")?.is_some();
    let first_sliding = config.get("max_window_layers")?.unwrap_or(28);
    set_windows(&config, &mut spec.layers, |i| slides && i >= first_sliding)?;
    Ok(spec)
}
