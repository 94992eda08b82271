//! The ops, as methods of `Tensor`. An op's checks, forward pass and gradient stand together.
//!
//! A gradient rule gets an f32 gradient, so promotion keeps its arithmetic in f32.

mod activation;
mod arithmetic;
mod attention;
mod axes;
mod channel_norm;
mod compare;
mod conv;
mod create;
mod custom;
mod experts;
mod index;
mod interpolate;
mod join;
mod map;
mod matmul;
mod norm;
mod pick;
mod pool;
mod project;
mod recurrent;
mod reduce;
mod rope;
mod scan;
mod scatter;
mod softmax;
mod sort;
mod view;
mod weight;
mod windows;

pub use activation::Gelu;
pub use attention::AttentionOptions;
pub(crate) use attention::{Heads, Mask, PagedSpan, Pattern, Rotation, Spans, Window};
pub use axes::Axes;
pub use channel_norm::BatchNormalized;
pub use conv::{Conv1dOptions, Conv2dOptions};
pub use custom::{CustomKernel, KernelOptions, KernelRun, RunOptions};
pub(crate) use experts::Experts;
pub use interpolate::Interpolation;
pub use join::Padding;
pub use map::Operand;
pub(crate) use matmul::Fusion;
pub(crate) use pick::{Picked, Token};
pub use pool::Pool2dOptions;
pub(crate) use recurrent::{Convolution, DeltaHeads, Stretches};
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use reduce::Reduction;
pub(crate) use rope::{rope_frequencies, rope_table};
pub use sort::Sorted;
pub(crate) use weight::{Block, Coded, Weight};
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use weight::{look_up, rows_of};
