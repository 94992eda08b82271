//! bfloat16 on every GPU.

mod backend;
pub mod bench;
mod device;
mod dtype;
mod error;
#[cfg_attr(target_arch = "wasm32", allow(dead_code, reason = "the bindings use a part"))]
mod formats;
#[cfg(feature = "models")]
mod generate;
mod kernels;
mod layout;
#[cfg(feature = "models")]
mod models;
#[cfg(feature = "models")]
mod nn;
mod ops;
mod optim;
mod options;
#[cfg(feature = "models")]
mod sources;
mod tensor;
#[cfg(all(test, feature = "models"))]
mod tests;
#[cfg(feature = "models")]
mod text;

pub use backend::gpu::{AdapterInfo, Limits};
pub use device::{Backend, Device, DeviceInfo, DeviceOptions, SelfTest};
pub use dtype::DType;
pub use error::{Error, Result};
pub use formats::{Conversion, Inspection, TensorFile, TensorSummary};
#[cfg(not(target_arch = "wasm32"))]
pub use formats::{TensorWriter, convert, inspect, save, save_with_metadata};
pub use ops::{AttentionOptions, Conv2dOptions, Gelu, Operand, Pool2dOptions};
pub use optim::{AdamWOptions, Optimizer, Rounding, Schedule, SgdOptions};
pub use tensor::{Bits, Gradients, Tensor, checkpoint, no_grad};
#[cfg(feature = "models")]
pub use {
    generate::{
        Audit, Chat, Chunk, GenerateOptions, Generation, LayerAudit, Prompt, Reply, Score, StopReason,
    },
    models::{LoadOptions, Model},
    sources::Progress,
    text::Message,
};

/// What an async method of a `dyn` trait returns.
pub(crate) type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
