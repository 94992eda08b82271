//! Compresses matrices, a tile at a time, into the layout that `kernels/code.rs` describes.
//!
//! Every processor gives the same words: nothing here is summed across lanes, or fused.

mod affine;
mod lossless;

pub(crate) use affine::{Affine, Unquantisable, arrange, quantise};
pub(crate) use lossless::{Exception, exception_table, pack};
