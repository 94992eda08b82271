//! The tokens that a model runs at once.

use std::ops::Range;

use super::SequenceId;
use crate::base::{DType, Result};
use crate::ops::Spans;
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

/// One sequence's part of a batch.
#[derive(Clone)]
pub(super) struct Run {
    /// The positions of its tokens in their sequence.
    pub positions: Range<usize>,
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
    /// How values between kernels are stored.
    pub activations: DType,
    /// So many of the first layers keep only their input for the backward pass, and run again in it.
    pub recomputed_layers: usize,
    pub(super) runs: Vec<Run>,
    /// Where the rows' keys are: a table for each pool of a cache, or a single one for whole texts.
    pub(super) spans: Vec<Spans>,
}

impl Batch {
    /// Whole texts of these lengths, which need no cache.
    pub fn of_texts(input: Input, lengths: &[usize], activations: DType) -> Result<Self> {
        let (Input::Ids(tensor) | Input::Embeddings(tensor)) = &input;
        let spans = vec![Spans::packed(tensor.home(), lengths.iter().copied())?];
        let runs = lengths.iter().map(|&length| Run { positions: 0..length, sequence: None, source: None });
        Ok(Self { input, activations, recomputed_layers: 0, runs: runs.collect(), spans })
    }

    /// Each row's position in its sequence.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.runs.iter().flat_map(|run| run.positions.clone())
    }

    /// The length of the longest sequence, with its rows in this batch.
    pub fn longest(&self) -> usize {
        self.runs.iter().map(|run| run.positions.end).max().unwrap_or(0)
    }
}
