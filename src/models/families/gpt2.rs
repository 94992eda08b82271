//! GPT-2: learnt positions, layer norms, biases everywhere, and a feed-forward block without a gate.

use serde_json::json;

use super::shared::{activation, dividing_heads};
use crate::base::Result;
use crate::models::config::Config;
use crate::models::transformer::{HeadSpec, LayerSpec, Names, TransformerSpec};
use crate::models::weights::NormSpec;

const NAMES: Names = Names {
    bodies: &[("transformer.", "lm_head"), ("", "lm_head")],
    embedding: "wte",
    positions: "wpe",
    layers: "h",
    final_norm: Some("ln_f"),
    norms_before: ["ln_1", "ln_2"],
    qkv: &["attn.c_attn"],
    attention_output: "attn.c_proj",
    up: &["mlp.c_fc"],
    down: "mlp.c_proj",
    transposed: true,
    ..Names::LLAMA
};

pub(super) fn read(config: &Config) -> Result<TransformerSpec> {
    let config = config.with_defaults(json!({
        "n_positions": 1024, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true,
    }));
    config.expect("scale_attn_weights", true)?;
    config.expect("scale_attn_by_inverse_layer_idx", false)?;
    config.expect("add_cross_attention", false)?;
    let sizes @ [_, hidden, context] =
        [config.size("vocab_size")?, config.size("n_embd")?, config.size("n_positions")?];
    let heads = dividing_heads(&config, ["n_embd", "n_head"])?;
    let layer = LayerSpec::new(heads, config.optional_size("n_inner")?.unwrap_or(4 * hidden));
    let activation = activation(&config, "activation_function", false)?;
    let eps = config.positive("layer_norm_epsilon")?;
    let mut spec = TransformerSpec::new(sizes, layer, config.size("n_layer")?, activation, eps);
    spec.input.positions = Some(context);
    spec.set_attention_bias(true);
    let head = Some(HeadSpec { tied: config.flag("tie_word_embeddings")?, ..HeadSpec::default() });
    Ok(TransformerSpec { names: &NAMES, norm: NormSpec::layer(eps, true), mlp_bias: true, head, ..spec })
}
