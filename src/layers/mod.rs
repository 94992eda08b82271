//! What models are built from: a packed batch, a KV cache, and the frozen layers that run one through the other.
//!
//! Activations are `[rows, hidden]`. The rows are the tokens of all the batch's sequences, end to end.

mod attention;
mod batch;
mod cache;
mod feed_forward;
mod linear;
mod lora;
mod norm;
mod probe;
mod stack;

pub(crate) use attention::{CrossAttention, HeadNorms, Positions, SelfAttention};
pub(crate) use batch::{Batch, Input, PROMPT_CHUNK};
pub(crate) use cache::{Cache, LayerState, SequenceId};
pub(crate) use feed_forward::{Activation, FeedForward};
pub(crate) use linear::{Embedding, Linear, Output};
pub(crate) use lora::{Factors, Lora};
pub(crate) use norm::RmsNorm;
pub(crate) use probe::Probe;
pub(crate) use stack::{Layer, Mixer, Stack};
