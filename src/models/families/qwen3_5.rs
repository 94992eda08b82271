//! Qwen3.5, for text. Most layers have gated linear attention, and the others gate plain attention's results.

use serde_json::json;

use super::llama;
use super::shared::{layers_of_type, text_config};
use crate::base::Result;
use crate::kernels::MAX_DELTA_KEY_DIM;
use crate::models::config::Config;
use crate::models::rope::Rope;
use crate::models::transformer::{MixerSpec, Names, TransformerSpec};
use crate::ops::DeltaHeads;

/// `mtp` drafts further tokens, for speculative decoding.
const NAMES: Names = Names { unused: &["model.visual.", "vision_tower.", "mtp."], ..Names::LLAMA };

pub(super) fn read(outer: &Config) -> Result<TransformerSpec> {
    let config = text_config(outer)?.with_defaults(json!({
        "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32_768, "partial_rotary_factor": 0.25,
        "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_num_key_heads": 16,
        "linear_num_value_heads": 32, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
    }));
    config.expect("hidden_act", "silu")?;
    // A text has the same position on all three of the axes that images use, so its RoPE is the usual one.
    let mut spec = TransformerSpec { names: &NAMES, ..llama::with_rope(&config, Rope::read_partial)? };
    spec.set_attention_bias(config.flag("attention_bias")?);
    spec.attention.qk_norm = true;
    spec.attention.gated = true;
    spec.norm.shift = 1.0;

    let heads = DeltaHeads {
        heads: config.size("linear_num_value_heads")?,
        key_heads: config.size("linear_num_key_heads")?,
        key_dim: config.size_within("linear_key_head_dim", 1..=MAX_DELTA_KEY_DIM)?,
        value_dim: config.size_within("linear_value_head_dim", 1..=1024)?,
    };
    if !heads.heads.is_multiple_of(heads.key_heads) || heads.heads > 1024 {
        return Err(
            config.invalid("linear_num_value_heads is not a multiple of linear_num_key_heads, up to 1024")
        );
    }
    let delta = MixerSpec::Delta { taps: config.size_within("linear_conv_kernel_dim", 2..=64)?, heads };
    let interval = config.size("full_attention_interval")?;
    let linear = layers_of_type(&config, "linear_attention", spec.layers.len(), |i| (i + 1) % interval != 0)?;
    for (layer, _) in spec.layers.iter_mut().zip(linear).filter(|(_, is_linear)| *is_linear) {
        layer.mixer = delta;
    }
    Ok(spec)
}
