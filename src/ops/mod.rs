//! The ops, as methods of `Tensor`. An op's checks, forward pass and gradient stand together.
//!
//! A gradient rule gets an f32 gradient, so promotion keeps its arithmetic in f32.

mod activation;
mod arithmetic;
mod attention;
mod compare;
mod conv;
mod create;
mod index;
mod map;
mod matmul;
mod norm;
mod pick;
mod project;
mod reduce;
mod rope;
mod softmax;
mod view;
mod weight;

pub use activation::Gelu;
pub use attention::AttentionOptions;
pub(crate) use attention::{Heads, Mask, PagedSpan, Pattern, Rotation, Spans, Window};
pub use conv::{Conv2dOptions, Pool2dOptions};
pub use map::Operand;
pub(crate) use matmul::Fusion;
pub(crate) use pick::{Picked, Token};
pub(crate) use rope::{rope_frequencies, rope_table};
pub(crate) use weight::Weight;
