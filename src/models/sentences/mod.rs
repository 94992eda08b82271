//! What makes a network give a whole text one vector, or a pair of texts one score.

mod files;

use std::collections::BTreeMap;

use super::weights::{NormSpec, Weights};
use crate::base::Result;
use crate::layers::{Function, Pooler, Pooling, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Task {
    Embed,
    Rerank,
}

impl Task {
    /// How messages call a model for it.
    pub fn model(self) -> &'static str {
        ["an embedding model", "a cross-encoder"][self as usize]
    }

    /// For a user who has asked such a model for something else.
    pub fn advice(self) -> String {
        format!("{}; use `{}`", self.model(), ["embed", "rerank"][self as usize])
    }
}

/// How texts are given to the network.
#[derive(Clone, Debug)]
pub(crate) struct TextRules {
    pub task: Task,
    /// Texts to put in front, by name, and the name of the one that applies unless another is asked for.
    pub prompts: BTreeMap<String, String>,
    pub default_prompt: Option<String>,
    /// Whether a prompt's own tokens are pooled.
    pub include_prompt: bool,
    pub lowercase: bool,
    /// The most tokens of a text. Failing it, the tokenizer says.
    pub max_tokens: Option<usize>,
    /// The length of each one's result.
    pub width: usize,
}

#[derive(Clone, Debug)]
pub(super) enum StageSpec {
    Dense { module: String, rows: usize, width: usize, bias: bool },
    Norm { module: String, width: usize, spec: NormSpec },
    Function(Function),
}

#[derive(Clone, Debug, Default)]
pub(super) struct PoolerSpec {
    pub poolings: Vec<Pooling>,
    pub stages: Vec<StageSpec>,
}

pub(super) struct SentenceSpec {
    pub rules: TextRules,
    pub pooler: PoolerSpec,
    /// The folders whose weights the stages need.
    pub folders: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Sentences {
    pub rules: TextRules,
    pub pooler: Pooler,
}

impl PoolerSpec {
    /// The length of a text's result, from a network of this width.
    pub fn width(&self, hidden: usize) -> usize {
        self.stages.iter().fold(hidden * self.poolings.len(), |width, stage| match *stage {
            StageSpec::Dense { rows, .. } => rows,
            StageSpec::Function(Function::Keep(most)) => width.min(most),
            _ => width,
        })
    }

    pub fn load(&self, weights: &mut Weights) -> Result<Pooler> {
        let stage = |stage: &StageSpec| match stage.clone() {
            StageSpec::Dense { module, rows, width, bias } => {
                weights.plain_linear((module, rows), width, bias).map(Stage::Dense)
            }
            StageSpec::Norm { module, width, spec } => weights.norm(&module, width, spec).map(Stage::Norm),
            StageSpec::Function(function) => Ok(Stage::Function(function)),
        };
        Ok(Pooler {
            poolings: self.poolings.clone(),
            stages: self.stages.iter().map(stage).collect::<Result<_>>()?,
        })
    }
}
