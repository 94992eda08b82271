//! Gemma 3, for text. Most layers have a sliding window and their own RoPE base.

use serde_json::{Value, json};

use super::llama;
use crate::base::Result;
use crate::models::config::Config;
use crate::models::decoder::DecoderSpec;
use crate::models::rope::Rope;

pub(super) fn read(outer: &Config) -> Result<(DecoderSpec, usize)> {
    // A multimodal file leaves out every value that equals transformers' default.
    let config = outer.nested("text_config")?.unwrap_or_else(|| outer.clone()).with_defaults(json!({
        "vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
        "max_position_embeddings": 131_072, "sliding_window": 4096, "sliding_window_pattern": 6,
        "rope_theta": 1e6, "rope_local_base_freq": 1e4, "hidden_activation": "gelu_pytorch_tanh",
        "tie_word_embeddings": outer.get("tie_word_embeddings")?.unwrap_or(true),
    }));
    config.expect("attn_logit_softcapping", Value::Null)?;
    config.expect("final_logit_softcapping", Value::Null)?;
    config.expect("use_bidirectional_attention", false)?;

    // Each kind of layer as a config of its own, in Llama's spelling.
    let by_kind = config.nested("rope_parameters")?;
    let of_kind = |kind: &str, theta: &str, scaling: &Value| {
        let parameters = match &by_kind {
            Some(by_kind) => by_kind.require(kind)?,
            None => Value::Null,
        };
        let mut own = config.clone();
        own.values.insert("rope_parameters".into(), parameters);
        own.values.insert("rope_scaling".into(), scaling.clone());
        own.values.insert("rope_theta".into(), config.values[theta].clone());
        own.values.insert("hidden_act".into(), config.values["hidden_activation"].clone());
        Result::<_>::Ok(own)
    };
    let scaling = config.values.get("rope_scaling").unwrap_or(&Value::Null);
    let (mut spec, context) = llama::plain(&of_kind("full_attention", "rope_theta", scaling)?)?;
    spec.ropes.push(Rope::read(
        &of_kind("sliding_attention", "rope_local_base_freq", &Value::Null)?,
        spec.heads.head_dim,
    )?);

    let pattern = config.size("sliding_window_pattern")?;
    llama::set_windows(&config, &mut spec.layers, |i| (i + 1) % pattern != 0)?;
    spec.layers.iter_mut().for_each(|layer| layer.rope = layer.window.is_some().into());
    spec.scale = config.positive("query_pre_attn_scalar")?.powf(-0.5);
    let bias = config.flag("attention_bias")?;
    let spec = DecoderSpec {
        qkv_bias: bias,
        output_bias: bias,
        qk_norm: true,
        output_norms: true,
        norm_shift: 1.0,
        embedding_scale: Some((spec.hidden as f32).sqrt()),
        unused: &[
            "vision_tower.",
            "multi_modal_projector.",
            "model.vision_tower.",
            "model.multi_modal_projector.",
        ],
        ..spec
    };
    Ok((spec, context))
}
