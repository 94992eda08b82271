//! Gemma 4, for text. Its global layers have larger heads, its last layers may borrow their keys and values, and each
//! layer may have an embedding of its own for every token.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::shared::{heads, rope_of_kind, set_windows, text_config};
use super::{WAY_OUT, gemma};
use crate::base::Result;
use crate::layers::{Activation, Keys};
use crate::models::config::Config;
use crate::models::rope::Rope;
use crate::models::transformer::{LayerSpec, MixerSpec, TransformerSpec};
use crate::ops::Window;

pub(super) fn read(outer: &Config) -> Result<TransformerSpec> {
    let config = gemma::with_defaults(&text_config(outer)?.with_defaults(json!({
        "vocab_size": 262_144, "num_hidden_layers": 30, "sliding_window": 512, "global_head_dim": 512,
        "hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262_144,
        "rope_parameters": {
            "sliding_attention": { "rope_type": "default", "rope_theta": 1e4 },
            "full_attention": { "rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6 },
        },
    })));
    if config.flag("enable_moe_block")? {
        return Err(config
            .unsupported(format!("Gemma 4 with experts (enable_moe_block) is not supported; {WAY_OUT}")));
    }
    // Attention within an image changes nothing for text.
    config.expect("use_bidirectional_attention", "vision")?;
    let mut spec = gemma::plain(&rope_of_kind(&config, "sliding_attention", "", false)?)?;
    spec.attention.scale = 1.0;
    spec.attention.qk_norm = true;
    spec.attention.value_norm = true;
    spec.layer_scalars = true;
    if config.get("hidden_size_per_layer_input")?.is_some_and(|width: usize| width > 0) {
        config.expect("vocab_size_per_layer_input", spec.vocabulary)?;
        spec.input.per_layer = Some(config.size_within("hidden_size_per_layer_input", 1..=4096)?);
        if spec.activation == Activation::GatedSilu {
            config.expect("hidden_activation", "gelu_pytorch_tanh")?;
        }
    }
    set_windows(&config, &mut spec.layers, |i| (i + 1) % 6 != 0)?;
    spec.layers.last_mut().expect("there is a layer").window = Window::causal(None);
    set_heads(&config, &mut spec)?;
    share_keys(&config, &mut spec.layers)?;
    Ok(spec)
}

/// Gives each layer its heads and its RoPE.
fn set_heads(config: &Config, spec: &mut TransformerSpec) -> Result<()> {
    let keys_are_values = config.flag("attention_k_eq_v")?;
    // Published configs describe the global layers. transformers now saves what each layer changes.
    let listed: Option<BTreeMap<String, Map<String, Value>>> = config.get("per_layer_config")?;
    let mut of_global = Map::from_iter([("head_dim".into(), config.values["global_head_dim"].clone())]);
    if let Some(count) = config.optional_size("num_global_key_value_heads")?.filter(|_| keys_are_values) {
        of_global.insert("num_key_value_heads".into(), count.into());
    }
    spec.ropes.clear();
    for (i, layer) in spec.layers.iter_mut().enumerate() {
        let is_global = layer.window.behind.is_none();
        let changes = match &listed {
            Some(all) => all.iter().find(|(number, _)| number.parse() == Ok(i)).map(|(_, changes)| changes),
            None => is_global.then_some(&of_global),
        };
        let kind = if is_global { "full_attention" } else { "sliding_attention" };
        let mut own = rope_of_kind(config, kind, "", false)?;
        for (key, value) in changes.into_iter().flatten() {
            if !["head_dim", "num_key_value_heads"].contains(&key.as_str()) {
                return Err(config.unsupported(format!("{key} in per_layer_config is not supported")));
            }
            own = own.with(key, value.clone());
        }
        layer.heads = heads(&own)?;
        let rope = Rope::read(&own, layer.heads.head_dim)?;
        layer.rope = spec.ropes.iter().position(|other| *other == rope).or(Some(spec.ropes.len()));
        spec.ropes.extend((layer.rope == Some(spec.ropes.len())).then_some(rope));
        if is_global && keys_are_values {
            layer.mixer = MixerSpec::AttentionToKeys;
        }
    }
    Ok(())
}

/// Each of the last layers borrows from the last layer of its kind that has keys.
fn share_keys(config: &Config, layers: &mut [LayerSpec]) -> Result<()> {
    let first = layers.len().saturating_sub(config.get("num_kv_shared_layers")?.unwrap_or(0));
    let (owners, borrowers) = layers.split_at_mut(first);
    for layer in borrowers {
        let lender = owners.iter().rposition(|owner| owner.window == layer.window);
        let Some(lender) = lender.filter(|&lender| owners[lender].heads == layer.heads) else {
            return Err(config.invalid("num_kv_shared_layers leaves a kind of layer without any keys"));
        };
        owners[lender].keys = Keys::Lent;
        layer.keys = Keys::Borrowed(lender);
        layer.intermediate <<= u32::from(config.flag("use_double_wide_mlp")?);
    }
    Ok(())
}
