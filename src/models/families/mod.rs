//! The supported architectures. Each file turns one family's `config.json` into a spec.

mod gemma3;
mod llama;
mod mistral;
mod qwen;

use std::sync::Arc;

use super::Network;
use super::config::Config;
use super::decoder::{Decoder, DecoderSpec};
use super::size::Values;
use super::t5::{T5, T5Spec};
use super::weights::Weights;
use crate::base::Result;

pub(crate) enum Spec {
    Decoder(DecoderSpec),
    T5(T5Spec),
}

impl Spec {
    /// Asks `weights` for every tensor.
    pub(super) async fn load(&self, weights: &mut Weights<'_>) -> Result<Arc<dyn Network>> {
        Ok(match self {
            Self::Decoder(spec) => Arc::new(Decoder::load(spec.clone(), weights).await?),
            Self::T5(spec) => Arc::new(T5::load(spec.clone(), weights).await?),
        })
    }

    pub(super) fn values(&self) -> Values {
        match self {
            Self::Decoder(spec) => spec.values(),
            Self::T5(spec) => spec.values(),
        }
    }
}

/// The spec, and the most tokens that the model was made for.
pub(crate) fn read(config: &Config) -> Result<(Spec, usize)> {
    let (spec, context) = match config.require::<String>("model_type")?.as_str() {
        "llama" => llama::read(config)?,
        "mistral" => mistral::read(config)?,
        "qwen2" => qwen::read_qwen2(config)?,
        "qwen3" => qwen::read_qwen3(config)?,
        "gemma3" | "gemma3_text" => gemma3::read(config)?,
        "t5" => {
            return check_head(config)
                .and(T5Spec::read(config))
                .map(|spec| (Spec::T5(spec), T5Spec::CONTEXT));
        }
        other => {
            let known = "llama, mistral, qwen2, qwen3, gemma3 and t5";
            return Err(
                config.unsupported(format!("the architecture {other:?} is not supported; {known} are"))
            );
        }
    };
    check_head(config)?;
    Ok((Spec::Decoder(spec), context))
}

fn check_head(config: &Config) -> Result<()> {
    let generates = |class: &&String| {
        ["CausalLM", "ConditionalGeneration", "LMHeadModel"].iter().any(|end| class.ends_with(end))
    };
    let classes: Vec<String> = config.get("architectures")?.unwrap_or_default();
    match classes.iter().find(|class| !generates(class)) {
        Some(class) => Err(config.unsupported(format!("the architecture {class:?} does not generate text"))),
        None => Ok(()),
    }
}
