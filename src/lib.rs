//! bfloat16 on every GPU.
//!
//! Two bf16 values share each `u32`. Shaders widen them and accumulate in f32, so bf16 needs no optional GPU
//! feature: it runs on Metal, Vulkan, DirectX 12 and WebGPU, and on a SIMD CPU back end where there is no GPU.
//!
//! ```
//! use brainfloat::{Device, DeviceOptions};
//!
//! # pollster::block_on(async {
//! let device = Device::new(&DeviceOptions::default()).await?;
//! let a = device.tensor(&[512.0, 512.0], &[1, 2])?;
//! let b = device.tensor(&[256.0, 256.0], &[2, 1])?;
//! // Four times what fp16 can hold.
//! assert_eq!(a.matmul(&b)?.item().await?, 262_144.0);
//! # Ok::<_, brainfloat::Error>(()) }).unwrap();
//! ```
//!
//! Start with [`Device`] and [`Tensor`]; train with [`Tensor::backward`] and [`Optimizer`]; run a language model
//! with `Model`. Ops check their arguments at once and queue their work. Only opening a device, loading and
//! reading back are async. Any executor will do, such as `pollster`: natively those futures block while they wait.
//!
//! | feature | adds |
//! |---|---|
//! | `models` | `Model`, with tokenizers, chat templates and fine-tuning |
//! | `hub` | downloads from the Hugging Face Hub |
//! | `schema` | answers that are held to a JSON schema or to tool calls |
//! | `server` | the code of `brainfloat serve`, which has no Rust API |
//! | `cli` (default) | the `brainfloat` binary, and all of the above |

// The core serves models too. A build without them leaves a part of it unused, and the linker drops that.
#![cfg_attr(not(feature = "models"), allow(dead_code, unused_imports))]

#[cfg(not(target_arch = "wasm32"))]
#[doc(hidden)]
pub mod arrays;
mod backend;
mod base;
pub mod bench;
#[doc(hidden)]
pub mod bindings;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "models")]
mod codes;
mod device;
#[cfg(feature = "models")]
mod engine;
#[cfg_attr(target_arch = "wasm32", allow(dead_code, reason = "the bindings use a part"))]
mod formats;
mod kernels;
#[cfg(feature = "models")]
mod layers;
#[cfg(feature = "models")]
mod models;
pub mod nn;
mod ops;
mod optim;
#[cfg(feature = "server")]
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command starts it"))]
mod server;
#[cfg(feature = "models")]
mod sources;
mod tensor;
#[cfg(all(test, feature = "models"))]
mod tests;
#[cfg(feature = "models")]
mod text;
#[cfg(feature = "models")]
mod train;
#[cfg(all(feature = "js", target_arch = "wasm32"))]
mod wasm;

pub use backend::gpu::{AdapterInfo, Limits};
pub use base::{DType, Error, Result};
pub use device::{Backend, Device, DeviceInfo, DeviceOptions, SelfTest};
pub use formats::{Conversion, Inspection, TensorFile, TensorSummary};
#[cfg(not(target_arch = "wasm32"))]
pub use formats::{ConvertOptions, TensorWriter, convert, convert_with, inspect, save, save_with_metadata};
pub use ops::{
    AttentionOptions, Axes, BatchNormalized, Conv1dOptions, Conv2dOptions, CustomKernel, Gelu, Interpolation,
    KernelOptions, KernelRun, Operand, Padding, Pool2dOptions, RunOptions, Sorted,
};
pub use optim::{AdamWOptions, GroupOptions, Optimizer, Rounding, Schedule, SgdOptions};
pub use tensor::{Bits, Gradients, Tensor, checkpoint, no_grad};
#[cfg(feature = "models")]
pub use {
    engine::{
        Answer, Audit, Chat, Chunk, EmbedOptions, Embedder, Embeddings, Engine, EngineOptions, Event,
        GenerateOptions, Generation, LayerAudit, Logprob, Prompt, PromptProgress, Ranking, Reply, RequestId,
        Score, StopReason, ToolChoice,
    },
    formats::decode_text,
    models::{Compress, LoadOptions, Model, Tokenizer},
    sources::Progress,
    text::{Message, ToolCall},
    train::{
        DataOptions, Dataset, EvaluateOptions, EvaluatedExample, Evaluation, EvaluationReport,
        FinetuneOptions, Preview, PreviewSpan, PreviewText, ScheduleKind, Split, Training, TrainingReport,
        TrainingStep, ValidationLoss,
    },
};
#[cfg(all(feature = "models", not(target_arch = "wasm32")))]
pub use {
    formats::remove_unfinished_files,
    models::{Merge, MergeOptions, Quantization, QuantizeOptions, base_of_adapter, merge, quantize},
    train::{EarlierRun, RunFolder, SavedRun},
};

// The Rust blocks of these pages run as doctests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "hub"))]
#[doc = include_str!("../docs/guides/rust.md")]
struct RustGuide;
