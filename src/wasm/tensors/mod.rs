//! The exports behind the `brainfloat` entry point.

mod arguments;
mod autograd;
mod bench;
mod files;
mod ops;
mod transfer;
