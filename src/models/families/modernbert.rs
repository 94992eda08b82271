//! ModernBERT: an encoder that is built like today's decoders, with RoPE, a gate, and a window in most layers.

use serde_json::json;

use super::shared::{activation, dividing_heads, layers_of_type, rope_of_kind};
use crate::base::Result;
use crate::layers::{Activation, Function};
use crate::models::config::Config;
use crate::models::rope::Rope;
use crate::models::sentences::{PoolerSpec, StageSpec};
use crate::models::transformer::{LayerSpec, Names, TransformerSpec};
use crate::models::weights::NormSpec;
use crate::ops::Window;

const NAMES: Names = Names {
    bodies: &[("", ""), ("model.", "")],
    embedding: "embeddings.tok_embeddings",
    input_norm: Some("embeddings.norm"),
    final_norm: Some("final_norm"),
    norms_before: ["attn_norm", "mlp_norm"],
    qkv: &["attn.Wqkv"],
    attention_output: "attn.Wo",
    up: &["mlp.Wi"],
    down: "mlp.Wo",
    unused: &["head.", "decoder.", "classifier."],
    ..Names::LLAMA
};

pub(super) fn read(config: &Config) -> Result<TransformerSpec> {
    let config = config.with_defaults(json!({
        "max_position_embeddings": 8192, "hidden_activation": "gelu", "norm_eps": 1e-5, "local_attention": 128,
        "global_attn_every_n_layers": 3, "global_rope_theta": 160_000, "local_rope_theta": 10_000,
    }));
    let heads = dividing_heads(&config, ["hidden_size", "num_attention_heads"])?;
    let rope = |kind, theta| Rope::read(&rope_of_kind(&config, kind, theta, true)?, heads.head_dim);
    let ropes =
        vec![rope("full_attention", "global_rope_theta")?, rope("sliding_attention", "local_rope_theta")?];
    let sizes = [config.size("vocab_size")?, config.size("hidden_size")?, ropes[0].context];
    let layer = LayerSpec::new(heads, config.size("intermediate_size")?);
    let activation = activation(&config, "hidden_activation", true)?;
    let eps = config.positive("norm_eps")?;
    let mut spec = TransformerSpec::new(sizes, layer, config.size("num_hidden_layers")?, activation, eps);
    spec.set_attention_bias(config.flag("attention_bias")?);

    let [every, window] = [config.size("global_attn_every_n_layers")?, config.size("local_attention")?];
    let sliding = layers_of_type(&config, "sliding_attention", spec.layers.len(), |i| i % every != 0)?;
    for (layer, slides) in spec.layers.iter_mut().zip(sliding) {
        layer.window = Window::around(slides.then_some(window / 2));
        layer.rope = Some(slides.into());
    }
    let norm = NormSpec::layer(eps, config.flag("norm_bias")?);
    Ok(TransformerSpec { names: &NAMES, ropes, norm, mlp_bias: config.flag("mlp_bias")?, ..spec })
}

pub(super) fn classifier(config: &Config, spec: &TransformerSpec) -> Result<PoolerSpec> {
    let config =
        config.with_defaults(json!({ "classifier_activation": "gelu", "classifier_pooling": "cls" }));
    let function = match activation(&config, "classifier_activation", true)? {
        Activation::GatedGelu(form) => Function::Gelu(form),
        _ => Function::Silu,
    };
    let width = spec.hidden;
    let stages = vec![
        StageSpec::Dense {
            module: "head.dense".into(),
            rows: width,
            width,
            bias: config.flag("classifier_bias")?,
        },
        StageSpec::Function(function),
        StageSpec::Norm { module: "head.norm".into(), width, spec: spec.norm },
        StageSpec::Dense { module: "classifier".into(), rows: 1, width, bias: true },
    ];
    Ok(PoolerSpec { poolings: vec![config.require("classifier_pooling")?], stages })
}
