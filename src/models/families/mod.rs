//! The supported architectures. Each file turns one family's `config.json` into a spec.

mod bert;
mod gemma;
mod gemma4;
mod gpt2;
mod granite;
mod lfm2;
mod llama;
mod mistral;
mod modernbert;
mod phi3;
mod qwen;
mod qwen3_5;
mod shared;
mod smollm3;

use std::sync::Arc;

use serde_json::{Map, Value};

use super::Network;
use super::config::Config;
use super::sentences::PoolerSpec;
use super::t5::{T5, T5Spec};
use super::transformer::{Transformer, TransformerSpec};
use super::weights::Weights;
use crate::base::Result;

pub(super) const WAY_OUT: &str =
    "transformers can run it on brainfloat's PyTorch device (brainfloat.torch in the Python package)";

pub(super) enum Spec {
    Transformer(Box<TransformerSpec>),
    T5(T5Spec),
}

impl Spec {
    /// Asks `weights` for every tensor.
    pub async fn load(&self, weights: &mut Weights<'_>) -> Result<Arc<dyn Network>> {
        Ok(match self {
            Self::Transformer(spec) => Arc::new(Transformer::load(spec, weights).await?),
            Self::T5(spec) => Arc::new(T5::load(spec.clone(), weights).await?),
        })
    }

    /// The most tokens that the model was made for.
    pub fn context(&self) -> usize {
        match self {
            Self::Transformer(spec) => spec.context,
            Self::T5(_) => T5Spec::CONTEXT,
        }
    }

    pub fn generates(&self) -> bool {
        !matches!(self, Self::Transformer(spec) if spec.head.is_none())
    }
}

pub(super) fn read(config: &Config) -> Result<Spec> {
    let family: String = config.require("model_type")?;
    let read = match family.as_str() {
        "bert" => bert::read_bert,
        "gemma2" => gemma::read_gemma2,
        "gemma3" | "gemma3_text" => gemma::read_gemma3,
        "gemma4" | "gemma4_text" => gemma4::read,
        "gpt2" => gpt2::read,
        "granite" => granite::read,
        "granitemoehybrid" => granite::read_hybrid,
        "lfm2" | "lfm2_vl" => lfm2::read,
        "llama" => llama::read,
        "mistral" => mistral::read,
        "modernbert" => modernbert::read,
        "mpnet" => bert::read_mpnet,
        "phi3" => phi3::read,
        "qwen2" => qwen::read_qwen2,
        "qwen3" => qwen::read_qwen3,
        "qwen3_5" | "qwen3_5_text" => qwen3_5::read,
        "qwen3_moe" => qwen::read_qwen3_moe,
        "roberta" | "xlm-roberta" => bert::read_roberta,
        "smollm3" => smollm3::read,
        "t5" => {
            expect_class(config, &[Class::Generator])?;
            return T5Spec::read(config).map(Spec::T5);
        }
        other => {
            return Err(config.unsupported(format!("the architecture {other:?} is not supported; {WAY_OUT}")));
        }
    };
    let mut spec = read(config)?;
    let others = if is_encoder(&spec) { Class::Classifier } else { Class::Generator };
    if expect_class(config, &[Class::Body, others])? == Some(Class::Body) {
        spec.head = None;
    }
    Ok(Spec::Transformer(Box::new(spec)))
}

/// Whether it is of a family that never generates.
pub(super) fn is_encoder(spec: &TransformerSpec) -> bool {
    spec.names.input_norm.is_some()
}

/// The head of an encoder that gives a text one score, if the config is of such a model.
pub(super) fn classifier(config: &Config, spec: &TransformerSpec) -> Result<Option<PoolerSpec>> {
    if class(config)?.is_none_or(|(class, _)| class != Class::Classifier) {
        return Ok(None);
    }
    let labels = config.get::<Map<String, Value>>("id2label")?.map(|labels| labels.len());
    let labels = labels.or(config.get("num_labels")?).unwrap_or(2);
    if labels != 1 {
        let cause =
            format!("this classifier has {labels} labels, and only a reranker's one is supported; {WAY_OUT}");
        return Err(config.unsupported(cause));
    }
    Ok(Some(match config.require::<String>("model_type")?.as_str() {
        "modernbert" => modernbert::classifier(config, spec)?,
        "bert" => bert::classifier(["bert.pooler.dense", "classifier"], spec.hidden),
        _ => bert::classifier(["classifier.dense", "classifier.out_proj"], spec.hidden),
    }))
}

/// What transformers' class for a checkpoint puts after its layers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Generator,
    Classifier,
    /// Nothing, or only what it was pretrained with.
    Body,
    Other,
}

/// The class that the config names, if it names one, and that name.
fn class(config: &Config) -> Result<Option<(Class, String)>> {
    const ENDINGS: [(&str, Class); 7] = [
        ("CausalLM", Class::Generator),
        ("ConditionalGeneration", Class::Generator),
        ("LMHeadModel", Class::Generator),
        ("SequenceClassification", Class::Classifier),
        ("MaskedLM", Class::Body),
        ("PreTraining", Class::Body),
        ("Model", Class::Body),
    ];
    let names: Vec<String> = config.get("architectures")?.unwrap_or_default();
    let of = |name: &str| {
        ENDINGS.iter().find(|(end, _)| name.ends_with(end)).map_or(Class::Other, |found| found.1)
    };
    Ok(names.into_iter().next().map(|name| (of(&name), name)))
}

fn expect_class(config: &Config, allowed: &[Class]) -> Result<Option<Class>> {
    match class(config)? {
        Some((class, name)) if !allowed.contains(&class) => {
            Err(config.unsupported(format!("the architecture {name:?} is not supported; {WAY_OUT}")))
        }
        found => Ok(found.map(|(class, _)| class)),
    }
}
