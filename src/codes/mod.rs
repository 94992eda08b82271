//! Compresses matrices, a tile at a time, into the layout that `kernels/code.rs` describes.
//!
//! Every processor gives the same words: every sum has one order, and no multiply-add is fused.

mod affine;
mod lossless;

pub(crate) use affine::{Affine, Unquantisable, arrange, quantise};
pub(crate) use lossless::{Exception, exception_table, pack};
