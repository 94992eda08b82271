//! The exports behind the `brainfloat` entry point.

mod arguments;
mod autograd;
mod bench;
mod custom;
mod files;
mod ops;
mod sharing;
mod transfer;

/// A fraction of the size of the standard allocator.
#[cfg(not(feature = "models"))]
#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();
