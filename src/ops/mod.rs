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
mod reduce;
mod rope;
mod softmax;
mod view;

mod decode;
mod pick;
mod project;

pub use activation::Gelu;
pub use attention::AttentionOptions;
pub use conv::{Conv2dOptions, Pool2dOptions};
pub(crate) use decode::{Heads, LayerCache};
pub use map::Operand;
pub(crate) use matmul::Fusion;
pub(crate) use pick::{Picked, TokenReading};
pub(crate) use rope::{rope_frequencies, rope_table};
