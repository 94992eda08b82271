//! The parts of a config that several families spell alike.

use serde_json::{Value, json};

use crate::base::Result;
use crate::kernels::MAX_HEAD_DIM;
use crate::layers::Activation;
use crate::models::config::Config;
use crate::models::transformer::LayerSpec;
use crate::ops::{Gelu, Heads, Window};

/// The text model's part of a config that may be a multimodal model's. Either part may tie the embeddings.
pub(super) fn text_config(outer: &Config) -> Result<Config> {
    let Some(mut inner) = outer.nested("text_config")? else { return Ok(outer.clone()) };
    match outer.get("tie_word_embeddings")? {
        Some(true) => inner = inner.with("tie_word_embeddings", true),
        Some(false) => inner = inner.with_defaults(json!({ "tie_word_embeddings": false })),
        None => {}
    }
    Ok(inner)
}

/// The heads of a family with RoPE.
pub(super) fn heads(config: &Config) -> Result<Heads> {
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
    Ok(Heads { heads, kv_heads, head_dim })
}

/// Heads that divide the hidden size among them, from the keys for that size and for their number.
pub(super) fn dividing_heads(config: &Config, [hidden, heads]: [&str; 2]) -> Result<Heads> {
    let [hidden, heads] = [config.size(hidden)?, config.size(heads)?];
    if hidden % heads != 0 || hidden / heads > MAX_HEAD_DIM {
        let cause = format!("{hidden} values do not divide into {heads} heads of up to {MAX_HEAD_DIM}");
        return Err(config.unsupported(cause));
    }
    Ok(Heads { heads, kv_heads: heads, head_dim: hidden / heads })
}

pub(super) fn activation(config: &Config, key: &str, gated: bool) -> Result<Activation> {
    let gelu = if gated { Activation::GatedGelu } else { Activation::Gelu };
    match config.require::<String>(key)?.as_str() {
        "silu" | "swish" if gated => Ok(Activation::GatedSilu),
        "relu" if !gated => Ok(Activation::Relu),
        "gelu" => Ok(gelu(Gelu::None)),
        "gelu_pytorch_tanh" | "gelu_new" | "gelu_fast" => Ok(gelu(Gelu::Tanh)),
        other => Err(config.unsupported(format!("the activation {other:?} is not supported"))),
    }
}

/// For each of `count` layers, whether it is of the type `special` and not plain attention. `layer_types` says so, or
/// else `by_number` does.
pub(super) fn layers_of_type(
    config: &Config,
    special: &str,
    count: usize,
    by_number: impl Fn(usize) -> bool,
) -> Result<Vec<bool>> {
    let Some(types) = config.get::<Vec<String>>("layer_types")? else {
        return Ok((0..count).map(by_number).collect());
    };
    if types.len() != count {
        return Err(config.invalid(format!("layer_types does not list {count} layers")));
    }
    let is_special = |name: &String| match name.as_str() {
        "full_attention" | "attention" => Ok(false),
        name if name == special => Ok(true),
        other => {
            Err(config.unsupported(format!("the layer type {other:?} is not supported; {}", super::WAY_OUT)))
        }
    };
    types.iter().map(is_special).collect()
}

/// Gives `sliding_window` to the layers that `layer_types` says slide, or else to those that `slides` picks.
pub(super) fn set_windows(
    config: &Config,
    layers: &mut [LayerSpec],
    slides: impl Fn(usize) -> bool,
) -> Result<()> {
    let sliding = layers_of_type(config, "sliding_attention", layers.len(), slides)?;
    for (layer, slides) in layers.iter_mut().zip(sliding) {
        layer.window = Window::causal(slides.then(|| config.size("sliding_window")).transpose()?);
    }
    Ok(())
}

/// The config as the layers of one `kind` see it, in Llama's spelling. Where `rope_parameters` does not say, the key
/// `theta` has their base, and `rope_scaling` applies if they are `scaled`.
pub(super) fn rope_of_kind(config: &Config, kind: &str, theta: &str, scaled: bool) -> Result<Config> {
    let parameters = config.nested("rope_parameters")?.map(|all| all.require::<Value>(kind)).transpose()?;
    let scaling = config.values.get("rope_scaling").filter(|_| scaled).cloned();
    let theta = config.values.get(theta).cloned();
    Ok(config
        .clone()
        .with("rope_parameters", parameters)
        .with("rope_scaling", scaling)
        .with("rope_theta", theta))
}
