//! LFM2, and the text part of LFM2-VL. Most layers have a short gated convolution in place of attention.

use serde_json::json;

use super::llama;
use super::shared::{layers_of_type, text_config};
use crate::base::Result;
use crate::models::config::Config;
use crate::models::transformer::{MixerSpec, Names, TransformerSpec};

const NAMES: Names = Names {
    final_norm: Some("embedding_norm"),
    norms_before: ["operator_norm", "ffn_norm"],
    head_norms: ["self_attn.q_layernorm", "self_attn.k_layernorm"],
    attention_output: "self_attn.out_proj",
    up: &["feed_forward.w1", "feed_forward.w3"],
    down: "feed_forward.w2",
    unused: &[
        "model.vision_tower.",
        "model.multi_modal_projector.",
        "vision_tower.",
        "multi_modal_projector.",
    ],
    ..Names::LLAMA
};

pub(super) fn read(outer: &Config) -> Result<TransformerSpec> {
    let config = text_config(outer)?.with_defaults(json!({
        "num_key_value_heads": 8, "max_position_embeddings": 128_000, "norm_eps": 1e-5, "rope_theta": 1e6,
        "tie_word_embeddings": true, "conv_L_cache": 3, "block_auto_adjust_ff_dim": true, "block_multiple_of": 256,
        "block_ffn_dim_multiplier": 1,
    }));
    let tied = config.get("tie_embedding")?.unwrap_or(config.flag("tie_word_embeddings")?);
    let respelt =
        config.clone().with("intermediate_size", intermediate(&config)?).with("tie_word_embeddings", tied);
    let mut spec =
        llama::plain(&respelt.with("rms_norm_eps", config.positive("norm_eps")?).with("hidden_act", "silu"))?;
    spec.attention.qk_norm = true;

    let convolution = MixerSpec::Convolution {
        taps: config.size_within("conv_L_cache", 2..=64)?,
        bias: config.flag("conv_bias")?,
    };
    let attending: Option<Vec<usize>> = config.get("full_attn_idxs")?;
    let by_number = |i| attending.as_ref().is_some_and(|attending| !attending.contains(&i));
    let convolves = layers_of_type(&config, "conv", spec.layers.len(), by_number)?;
    for (layer, _) in spec.layers.iter_mut().zip(convolves).filter(|(_, convolves)| *convolves) {
        layer.mixer = convolution;
    }
    Ok(TransformerSpec { names: &NAMES, ..spec })
}

/// The config may give the width that a block without a gate would have.
fn intermediate(config: &Config) -> Result<usize> {
    let given = config.optional_size("block_ff_dim")?.map_or_else(|| config.size("intermediate_size"), Ok)?;
    if !config.flag("block_auto_adjust_ff_dim")? {
        return Ok(given);
    }
    let Some(factor) = config.optional_positive("block_ffn_dim_multiplier")? else {
        return Ok(2 * given / 3);
    };
    let scaled = (factor * (2 * given / 3) as f64).min(1e9) as usize;
    Ok(scaled.next_multiple_of(config.size("block_multiple_of")?))
}
