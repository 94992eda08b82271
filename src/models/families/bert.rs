//! BERT and its near relatives. RoBERTa and XLM-R count positions from after the padding token. MPNet does too, has no
//! token types, and adds T5's bias by distance.

use serde_json::json;

use super::shared::{activation, dividing_heads};
use crate::base::Result;
use crate::layers::{Buckets, Function, Pooling};
use crate::models::config::Config;
use crate::models::sentences::{PoolerSpec, StageSpec};
use crate::models::transformer::{LayerSpec, Names, Placement, TransformerSpec};
use crate::models::weights::NormSpec;
use crate::ops::Window;

const BERT: Names = Names {
    bodies: &[("", ""), ("bert.", ""), ("roberta.", ""), ("mpnet.", "")],
    embedding: "embeddings.word_embeddings",
    positions: "embeddings.position_embeddings",
    types: "embeddings.token_type_embeddings",
    input_norm: Some("embeddings.LayerNorm"),
    layers: "encoder.layer",
    final_norm: None,
    norms_after: ["attention.output.LayerNorm", "output.LayerNorm"],
    qkv: &["attention.self.query", "attention.self.key", "attention.self.value"],
    attention_output: "attention.output.dense",
    up: &["intermediate.dense"],
    down: "output.dense",
    unused: &[
        "pooler.",
        "bert.pooler.",
        "roberta.pooler.",
        "mpnet.pooler.",
        "cls.",
        "lm_head.",
        "classifier.",
    ],
    ..Names::LLAMA
};

const MPNET: Names = Names {
    norms_after: ["attention.LayerNorm", "output.LayerNorm"],
    qkv: &["attention.attn.q", "attention.attn.k", "attention.attn.v"],
    attention_output: "attention.attn.o",
    ..BERT
};

pub(super) fn read_bert(config: &Config) -> Result<TransformerSpec> {
    let config = config.with_defaults(json!({
        "max_position_embeddings": 512, "type_vocab_size": 2, "hidden_act": "gelu", "layer_norm_eps": 1e-12,
    }));
    config.expect("is_decoder", false)?;
    config.expect("position_embedding_type", "absolute")?;
    let sizes @ [.., context] =
        [config.size("vocab_size")?, config.size("hidden_size")?, config.size("max_position_embeddings")?];
    let heads = dividing_heads(&config, ["hidden_size", "num_attention_heads"])?;
    let layer = LayerSpec { window: Window::ALL, ..LayerSpec::new(heads, config.size("intermediate_size")?) };
    let activation = activation(&config, "hidden_act", false)?;
    let eps = config.positive("layer_norm_eps")?;
    let mut spec = TransformerSpec::new(sizes, layer, config.size("num_hidden_layers")?, activation, eps);
    spec.input.positions = Some(context);
    spec.input.types = Some(config.size("type_vocab_size")?);
    spec.set_attention_bias(true);
    let norm = NormSpec::layer(eps, true);
    Ok(TransformerSpec { names: &BERT, norm, placement: Placement::After, mlp_bias: true, ..spec })
}

pub(super) fn read_roberta(config: &Config) -> Result<TransformerSpec> {
    let mut spec = read_bert(config)?;
    let padding: u32 = config.get("pad_token_id")?.unwrap_or(1);
    if padding as usize >= spec.context - 1 {
        return Err(config.invalid("pad_token_id leaves no positions"));
    }
    spec.input.padding = Some(padding);
    spec.context -= padding as usize + 1;
    Ok(spec)
}

pub(super) fn read_mpnet(config: &Config) -> Result<TransformerSpec> {
    // transformers uses these numbers whatever the config says.
    config.expect("relative_attention_num_buckets", 32)?;
    let mut spec = read_roberta(&config.clone().with("pad_token_id", 1))?;
    spec.input.types = None;
    spec.input.relative = Some(Buckets { count: 32, max_distance: 128, causal: false });
    Ok(TransformerSpec { names: &MPNET, ..spec })
}

/// Two linear layers on the first token, of which the `last` gives one score.
pub(super) fn classifier([first, last]: [&str; 2], hidden: usize) -> PoolerSpec {
    let dense =
        |module: &str, rows| StageSpec::Dense { module: module.into(), rows, width: hidden, bias: true };
    let stages = vec![dense(first, hidden), StageSpec::Function(Function::Tanh), dense(last, 1)];
    PoolerSpec { poolings: vec![Pooling::Cls], stages }
}
