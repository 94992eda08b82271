//! The tokens that a model runs at once.

use std::ops::Range;

use super::SequenceId;
use crate::base::{DType, Result};
use crate::kernels::NONE;
use crate::ops::{Spans, Stretches};
use crate::tensor::Tensor;

/// How many tokens of prompts run at a time. It bounds the memory for activations, and the wait for a stop.
pub(crate) const PROMPT_CHUNK: usize = 256;

#[derive(Clone)]
pub(crate) enum Input {
    /// u32 `[rows]`. They may be tokens that were picked on the device, and that the host has not seen yet.
    Ids(Tensor),
    /// `[rows, hidden]`, in place of what the model's embedding would give.
    Embeddings(Tensor),
}

impl Input {
    fn tensor(&self) -> &Tensor {
        let (Self::Ids(tensor) | Self::Embeddings(tensor)) = self;
        tensor
    }
}

/// One sequence's part of a batch.
#[derive(Clone)]
pub(super) struct Run {
    /// The positions of its tokens in their sequence.
    pub positions: Range<usize>,
    /// The length of the text that they belong to, as far as it is known.
    pub text_len: usize,
    /// `None` in a batch of whole texts.
    pub sequence: Option<SequenceId>,
    /// How its tokens attend to what an encoder has read, if one has.
    pub source: Option<Spans>,
}

/// Tokens of several sequences, end to end and without padding. [`Cache::batch`](super::Cache::batch) makes one that
/// continues sequences in a cache.
#[derive(Clone)]
pub(crate) struct Batch {
    pub input: Input,
    /// u32 `[rows]`: which text of a pair each token belongs to. Without it, all belong to the first.
    pub types: Option<Tensor>,
    /// How values between kernels are stored.
    pub activations: DType,
    /// So many of the first layers keep only their input for the backward pass, and run again in it.
    pub recomputed_layers: usize,
    pub(super) runs: Vec<Run>,
    /// Where the rows' keys are: a table for each pool of a cache, or a single one for whole texts.
    pub(super) spans: Vec<Spans>,
    /// Where their states are, in a cache that has recurrent layers.
    pub(super) stretches: Option<Stretches>,
}

impl Batch {
    /// Whole texts of these lengths, which need no cache.
    pub fn of_texts(input: Input, lengths: &[usize], activations: DType) -> Result<Self> {
        let spans = vec![Spans::packed(input.tensor().home(), lengths.iter().copied())?];
        let run = |&text_len: &usize| Run { positions: 0..text_len, text_len, sequence: None, source: None };
        let runs = lengths.iter().map(run).collect();
        Ok(Self { input, types: None, activations, recomputed_layers: 0, runs, spans, stretches: None })
    }

    /// Each row's position in its sequence.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.runs.iter().flat_map(|run| run.positions.clone())
    }

    /// The positions of each sequence's rows, and the length of its text.
    pub fn texts(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        self.runs.iter().map(|run| (run.positions.clone(), run.text_len))
    }

    /// The length of the longest sequence, with its rows in this batch.
    pub fn longest(&self) -> usize {
        self.runs.iter().map(|run| run.positions.end).max().unwrap_or(0)
    }

    /// For a recurrent layer. Whole texts each start afresh, and end in the slot of their number.
    pub(super) fn stretches(&self) -> Result<Stretches> {
        let afresh = self.runs.iter().zip(0..).map(|(run, slot)| (run.positions.len(), [NONE, slot]));
        self.stretches.clone().map_or_else(|| Stretches::new(self.input.tensor().home(), afresh), Ok)
    }
}
