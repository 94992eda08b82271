//! Llama, of which the other decoder families are variations.

use serde_json::json;

use crate::base::Result;
use crate::kernels::MAX_HEAD_DIM;
use crate::layers::Activation;
use crate::models::config::Config;
use crate::models::decoder::{DecoderSpec, LayerSpec};
use crate::models::rope::Rope;
use crate::ops::Heads;

pub(super) fn read(config: &Config) -> Result<(DecoderSpec, usize)> {
    let (spec, context) = plain(&config.with_defaults(json!({ "max_position_embeddings": 2048 })))?;
    let bias = config.flag("attention_bias")?;
    Ok((
        DecoderSpec { qkv_bias: bias, output_bias: bias, mlp_bias: config.flag("mlp_bias")?, ..spec },
        context,
    ))
}

/// A decoder without biases, windows or extra norms, and its context.
pub(super) fn plain(config: &Config) -> Result<(DecoderSpec, usize)> {
    let config = config.with_defaults(json!({ "rms_norm_eps": 1e-6, "hidden_act": "silu" }));
    let hidden = config.size("hidden_size")?;
    let heads = config.size("num_attention_heads")?;
    let kv_heads = config.optional_size("num_key_value_heads")?.unwrap_or(heads);
    let head_dim = config.optional_size("head_dim")?.unwrap_or(hidden / heads);
    if heads % kv_heads != 0 {
        return Err(
            config.invalid(format!("{heads} attention heads cannot share {kv_heads} key-value heads evenly"))
        );
    }
    if head_dim == 0 || head_dim % 2 == 1 || head_dim > MAX_HEAD_DIM {
        return Err(
            config.unsupported(format!("head_dim {head_dim} is not an even number from 2 to {MAX_HEAD_DIM}"))
        );
    }
    config.expect("rope_interleaved", false)?;
    let activation = match config.require::<String>("hidden_act")?.as_str() {
        "silu" | "swish" => Activation::GatedSilu,
        "gelu_pytorch_tanh" | "gelu_new" => Activation::GatedGelu,
        other => return Err(config.unsupported(format!("the activation {other:?} is not supported"))),
    };
    let scale = 1.0 / (head_dim as f64).sqrt();
    let eps = config.positive("rms_norm_eps")?;
    let spec = DecoderSpec {
        vocabulary: config.size("vocab_size")?,
        hidden,
        intermediate: config.size("intermediate_size")?,
        heads: Heads { heads, kv_heads, head_dim },
        scale,
        eps,
        layers: vec![LayerSpec::default(); config.size("num_hidden_layers")?],
        ropes: vec![Rope::read(&config, head_dim)?],
        activation,
        tied: config.flag("tie_word_embeddings")?,
        qkv_bias: false,
        output_bias: false,
        mlp_bias: false,
        qk_norm: false,
        output_norms: false,
        norm_shift: 0.0,
        embedding_scale: None,
        unused: &[],
    };
    let context = spec.ropes[0].context;
    Ok((spec, context))
}

/// Gives `sliding_window` to the layers that `layer_types` says slide, or else to those that `slides` picks.
pub(super) fn set_windows(
    config: &Config,
    layers: &mut [LayerSpec],
    slides: impl Fn(usize) -> bool,
) -> Result<()> {
    let types: Option<Vec<String>> = config.get("layer_types")?;
    if types.as_ref().is_some_and(|types| types.len() != layers.len()) {
        return Err(config.invalid(format!("layer_types does not list {} layers", layers.len())));
    }
    for (i, layer) in layers.iter_mut().enumerate() {
        let slides = match types.as_ref().map(|types| types[i].as_str()) {
            None => slides(i),
            Some("sliding_attention") => true,
            Some("full_attention") => false,
            Some(other) => {
                return Err(config.unsupported(format!("the layer type {other:?} is not supported")));
            }
        };
        layer.window = slides.then(|| config.size("sliding_window")).transpose()?;
    }
    Ok(())
}
