//! Llama, of which the other decoder families are variations.

use serde_json::json;

use super::shared::{activation, heads};
use crate::base::Result;
use crate::models::config::Config;
use crate::models::rope::Rope;
use crate::models::transformer::{HeadSpec, LayerSpec, TransformerSpec};

pub(super) fn read(config: &Config) -> Result<TransformerSpec> {
    let mut spec = plain(&config.with_defaults(json!({ "max_position_embeddings": 2048 })))?;
    spec.set_attention_bias(config.flag("attention_bias")?);
    spec.mlp_bias = config.flag("mlp_bias")?;
    Ok(spec)
}

/// A decoder without biases, windows or extra norms.
pub(super) fn plain(config: &Config) -> Result<TransformerSpec> {
    with_rope(config, Rope::read)
}

/// As `plain`, with another way to read RoPE for a width of heads.
pub(super) fn with_rope(
    config: &Config,
    rope: impl Fn(&Config, usize) -> Result<Rope>,
) -> Result<TransformerSpec> {
    let config = config.with_defaults(json!({ "rms_norm_eps": 1e-6, "hidden_act": "silu" }));
    config.expect("rope_interleaved", false)?;
    let heads = heads(&config)?;
    let activation = activation(&config, "hidden_act", true)?;
    let eps = config.positive("rms_norm_eps")?;
    let [vocabulary, hidden] = [config.size("vocab_size")?, config.size("hidden_size")?];
    let layer = LayerSpec { rope: Some(0), ..LayerSpec::new(heads, config.size("intermediate_size")?) };
    let count = config.size("num_hidden_layers")?;
    let rope = rope(&config, heads.head_dim)?;
    let spec = TransformerSpec::new([vocabulary, hidden, rope.context], layer, count, activation, eps);
    let head = HeadSpec { tied: config.flag("tie_word_embeddings")?, ..HeadSpec::default() };
    Ok(TransformerSpec { ropes: vec![rope], head: Some(head), ..spec })
}
