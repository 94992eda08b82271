//! What models are built from: a packed batch, a cache, and the frozen layers that run one through the other.
//!
//! Activations are `[rows, hidden]`. The rows are the tokens of all the batch's sequences, end to end.

mod attention;
mod batch;
mod cache;
mod cross_attention;
mod feed_forward;
mod layer;
mod linear;
mod lora;
mod norm;
mod pooler;
mod probe;
mod recurrent;
mod relative;
mod stack;

pub(crate) use attention::{HeadNorms, Keys, Positions, SelfAttention};
pub(crate) use batch::{Batch, Input, PROMPT_CHUNK};
pub(crate) use cache::{Cache, LayerState, SequenceId};
pub(crate) use cross_attention::CrossAttention;
pub(crate) use feed_forward::{Activation, Dense, FeedForward, Mixture, PerLayerInput};
pub(crate) use layer::{Layer, Mixer, Pass};
pub(crate) use linear::{Embedding, Joining, Linear, Output};
pub(crate) use lora::{Factors, Lora};
pub(crate) use norm::Norm;
pub(crate) use pooler::{Function, Pooler, Pooling, Stage};
pub(crate) use probe::Probe;
pub(crate) use recurrent::{DeltaRule, Recurrent};
pub(crate) use relative::{Buckets, RelativeBias};
pub(crate) use stack::Stack;
