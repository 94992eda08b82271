//! Phi-3 and Phi-4-mini: Llama with stacked projections, and with a RoPE that may be partial and change with the length.

use serde_json::json;

use super::llama;
use super::shared::set_windows;
use crate::base::Result;
use crate::models::config::Config;
use crate::models::rope::Rope;
use crate::models::transformer::{Names, TransformerSpec};

const NAMES: Names = Names { qkv: &["self_attn.qkv_proj"], up: &["mlp.gate_up_proj"], ..Names::LLAMA };

pub(super) fn read(config: &Config) -> Result<TransformerSpec> {
    let mut config = config.with_defaults(json!({
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
    }));
    // The original context stands outside RoPE's settings, and early configs have other names for LongRoPE.
    for key in ["rope_scaling", "rope_parameters"] {
        let Some(mut rope) = config.nested(key)? else { continue };
        rope =
            rope.with("original_max_position_embeddings", config.size("original_max_position_embeddings")?);
        if let Some("su" | "yarn") = rope.get::<String>("rope_type")?.or(rope.get("type")?).as_deref() {
            rope = rope.with("rope_type", "longrope");
        }
        config = config.with(key, rope.values);
    }
    let mut spec = llama::with_rope(&config, Rope::read_partial)?;
    let slides = config.optional_size("sliding_window")?.is_some();
    set_windows(&config, &mut spec.layers, |_| slides)?;
    Ok(TransformerSpec { names: &NAMES, ..spec })
}
