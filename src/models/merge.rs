//! Adds an adapter into a model's weights, on the host and a slice at a time.

mod plan;
mod sum;

use std::path::Path;
use std::sync::Arc;

use plan::Plan;
use serde::Serialize;
use sum::Sum;

use super::compress::Quantised;
use super::export::{CONFIG, Export, set_dtype};
use super::inputs::Inputs;
use super::{AdapterFiles, Config, families};
use crate::base::options::options;
use crate::base::{DType, Error, Result};
use crate::formats::{Sink, file_type, write};
use crate::sources::{Checkpoint, OnProgress, Progress, locate, require};

options! {
    /// How to [`merge`]. A [`DType`] alone will do for it too.
    pub struct MergeOptions {
        /// The type of the weights. The default is f32, which keeps all that the adapter has learnt. A 16-bit type
        /// loses each change below half a weight's step, and in bf16 that is 0.2% to 0.4% of the weight.
        dtype: DType = DType::F32,
        /// A branch, tag or commit of the model on the Hub. The default is `main`.
        revision: Option<String> as Into = None,
    }
}

impl From<DType> for MergeOptions {
    fn from(dtype: DType) -> Self {
        Self::default().dtype(dtype)
    }
}

/// What [`merge`] wrote, and what its rounding cost.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Merge {
    /// How many matrices the adapter was added to.
    pub merged: usize,
    /// How many of their values the adapter changes.
    pub changed: u64,
    /// How many of those changes were too small for the type, and so left the value as it was.
    pub rounded_away: u64,
    /// The norm of the rounding errors over the norm of the adapter's changes.
    pub relative_error: f64,
}

/// Writes `model` plus the adapter `lora` into the folder `out`, as a checkpoint that transformers loads.
/// Both are folders or Hub ids. It needs no device, and the model may be larger than memory.
///
/// Nothing in `out` is replaced until every file is written.
pub async fn merge(
    model: &str,
    lora: &str,
    out: impl AsRef<Path>,
    options: impl Into<MergeOptions>,
    on_progress: impl Fn(Progress<'_>) + Send + Sync + 'static,
) -> Result<Merge> {
    let out = out.as_ref();
    let MergeOptions { dtype, revision } = options.into();
    let on_progress: OnProgress = Arc::new(on_progress);
    if !dtype.is_float() {
        return Err(Error::dtype("merge", "bf16, f16 or f32", dtype));
    }
    let adapter = locate(lora, None, on_progress.clone())?;
    let files = AdapterFiles::read(&*adapter).await?;
    adapter.keep();
    let inputs = Inputs::default();
    let located = locate(model, revision.as_deref(), on_progress.clone())?;
    let source = inputs.recording(&*located);
    let mut config = Config::read(&*require(&source, CONFIG).await?).await?;
    if Quantised::read(&config)?.is_some() {
        return Err(
            config.unsupported("the checkpoint is quantised; merge the adapter into the original model")
        );
    }
    let spec = families::read(&config)?;
    if !spec.generates() {
        return Err(
            config.unsupported("only a model that generates can be merged; load this one with its adapter")
        );
    }
    let checkpoint = Checkpoint::open(&source).await?;
    Export::check("merge", out, &inputs)?;
    let plan = Plan::new(&checkpoint, &spec, files).await?;
    let tensors = plan.tensors()?;

    let mut export = Export::begin(out, &source, &plan.adapter.frozen.tokenizer).await?;
    located.keep();
    let weights = &mut export.weights;
    let declared: Vec<_> =
        tensors.iter().map(|tensor| (tensor.name, file_type(dtype), &*tensor.from.0.shape)).collect();
    let offsets = write::begin(weights, &declared, &[("format".into(), "pt".into())].into())?;
    let mut sum = Sum::new(dtype, plan.adapter.scale());
    let total = tensors.iter().map(|tensor| tensor.from.0.bytes).sum();
    let mut done = 0;
    for (tensor, offset) in tensors.iter().zip(offsets) {
        sum.write(tensor.from, tensor.factors.as_deref(), &mut |at, bytes| {
            weights.write_at(offset + at, bytes)
        })
        .await?;
        done += tensor.from.0.bytes;
        on_progress(Progress::Load { done, total });
    }
    // Early configs name no type.
    if !config.values.contains_key("torch_dtype") {
        config.values.entry("dtype").or_insert("".into());
    }
    set_dtype(&mut config.values, dtype);
    plan.describe_in(&mut config.values);
    export.finish(config.values)?;
    Ok(sum.report())
}
