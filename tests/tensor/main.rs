//! The tensor library through its public API, on the GPU and the CPU back end.
//!
//! `BRAINFLOAT_FULL=1` adds the combinations that cost many more shaders.

#[path = "../common/mod.rs"]
mod common;
mod support;

mod autograd;
mod bindings;
mod custom;
mod errors;
mod functions;
mod integers;
mod long_axes;
mod lookups;
mod nn;
mod numbers;
mod optimizers;
mod packing;
mod printing;
mod properties;
mod pytorch;
mod random;
mod reductions;
mod threads;
mod training;
mod writes;
