//! Gemma 2, which caps its scores and logits, and Gemma 3 for text, whose sliding layers have their own RoPE base.
//! EmbeddingGemma is a Gemma 3 that attends both ways.

use serde_json::{Value, json};

use super::llama;
use super::shared::{rope_of_kind, set_windows, text_config};
use crate::base::Result;
use crate::models::config::Config;
use crate::models::rope::Rope;
use crate::models::transformer::{HeadSpec, Names, Placement, TransformerSpec};
use crate::ops::Window;

const NAMES: Names = Names {
    norms_before: ["input_layernorm", "pre_feedforward_layernorm"],
    norms_after: ["post_attention_layernorm", "post_feedforward_layernorm"],
    unused: &[
        "vision_tower.",
        "multi_modal_projector.",
        "audio_tower.",
        "embed_vision.",
        "embed_audio.",
        "model.vision_tower.",
        "model.multi_modal_projector.",
        "model.audio_tower.",
        "model.embed_vision.",
        "model.embed_audio.",
    ],
    ..Names::LLAMA
};

pub(super) fn read_gemma2(config: &Config) -> Result<TransformerSpec> {
    let config = with_defaults(&config.with_defaults(json!({
        "vocab_size": 256_000, "max_position_embeddings": 8192, "attn_logit_softcapping": 50,
        "final_logit_softcapping": 30,
    })));
    config.expect("use_bidirectional_attention", false)?;
    let mut spec = shifted(&config)?;
    spec.attention.cap = config.optional_positive("attn_logit_softcapping")?;
    set_windows(&config, &mut spec.layers, |i| i % 2 == 0)?;
    Ok(spec)
}

pub(super) fn read_gemma3(outer: &Config) -> Result<TransformerSpec> {
    let defaults = json!({ "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4 });
    let config = with_defaults(&text_config(outer)?.with_defaults(defaults));
    // transformers applies these in some of its classes for this family, and not in others.
    config.expect("attn_logit_softcapping", Value::Null)?;
    config.expect("final_logit_softcapping", Value::Null)?;
    let mut spec = shifted(&rope_of_kind(&config, "full_attention", "rope_theta", true)?)?;
    let local = rope_of_kind(&config, "sliding_attention", "rope_local_base_freq", false)?;
    spec.ropes.push(Rope::read(&local, spec.layers[0].heads.head_dim)?);
    spec.attention.qk_norm = true;

    let pattern = config.size("sliding_window_pattern")?;
    set_windows(&config, &mut spec.layers, |i| (i + 1) % pattern != 0)?;
    let both_ways = config.flag("use_bidirectional_attention")?;
    for layer in &mut spec.layers {
        let size = layer.window.behind.map(|behind| behind + 1);
        layer.rope = Some(size.is_some().into());
        if both_ways {
            layer.window = Window::around(size.map(|size| size / 2));
        }
    }
    spec.head.take_if(|_| both_ways);
    Ok(spec)
}

/// A multimodal file leaves out every value that equals transformers' default.
pub(super) fn with_defaults(config: &Config) -> Config {
    config.with_defaults(json!({
        "vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
        "max_position_embeddings": 131_072, "sliding_window": 4096, "hidden_activation": "gelu_pytorch_tanh",
        "tie_word_embeddings": true,
    }))
}

/// What Gemma 2 and 3 share.
fn shifted(config: &Config) -> Result<TransformerSpec> {
    let mut spec = plain(config)?;
    spec.norm.shift = 1.0;
    spec.attention.scale = config.positive("query_pre_attn_scalar")?.powf(-0.5);
    Ok(spec)
}

/// What every Gemma shares.
pub(super) fn plain(config: &Config) -> Result<TransformerSpec> {
    let mut spec =
        llama::plain(&config.clone().with("hidden_act", config.values["hidden_activation"].clone()))?;
    spec.set_attention_bias(config.flag("attention_bias")?);
    spec.input.table_scale = Some((spec.hidden as f32).sqrt());
    let cap = config.optional_positive("final_logit_softcapping")?;
    let head = spec.head.map(|head| HeadSpec { cap, ..head });
    Ok(TransformerSpec { names: &NAMES, placement: Placement::Around, head, ..spec })
}
