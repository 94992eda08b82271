//! Adds an adapter into a model's weights, on the host and a slice at a time.

mod plan;
mod sum;

use std::path::Path;
use std::sync::Arc;

use plan::Plan;
use safetensors::Dtype;
use serde::Serialize;
use serde_json::{Map, Value};
use sum::Sum;

use super::inputs::Inputs;
use super::{AdapterFiles, CONFIG_FILE, Config, families};
use crate::base::options::options;
use crate::base::{DType, Error, Result};
use crate::formats::{AtomicFile, File, Sink, copy_bytes, write};
use crate::sources::{Checkpoint, OnProgress, Progress, Source, locate, require};
use crate::text::TokenizerFiles;

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const GENERATION: &str = "generation_config.json";
/// The other forms of a vocabulary, which transformers reads and we do not.
const VOCABULARIES: [&str; 5] =
    ["added_tokens.json", "vocab.json", "merges.txt", "tokenizer.model", "spiece.model"];
const PROCESSORS: [&str; 2] = ["preprocessor_config.json", "processor_config.json"];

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
    let (stored, torch_name) = match dtype {
        DType::BF16 => (Dtype::BF16, "bfloat16"),
        DType::F16 => (Dtype::F16, "float16"),
        DType::F32 => (Dtype::F32, "float32"),
        DType::U32 | DType::I32 => return Err(Error::dtype("merge", "bf16, f16 or f32", dtype)),
    };
    let adapter = locate(lora, None, on_progress.clone())?;
    let files = AdapterFiles::read(&*adapter).await?;
    adapter.keep();
    let inputs = Inputs::default();
    let located = locate(model, revision.as_deref(), on_progress.clone())?;
    let source = inputs.recording(&*located);
    let mut config = Config::read(&*require(&source, CONFIG).await?).await?;
    let (spec, _) = families::read(&config)?;
    let checkpoint = Checkpoint::open(&source).await?;
    // transformers would add an adapter that it finds beside the weights a second time.
    if out.join(CONFIG_FILE).exists() || [CONFIG, WEIGHTS].iter().any(|name| inputs.contains(&out.join(name)))
    {
        let expected = "a folder that holds neither the model nor an adapter";
        return Err(Error::argument("merge", expected, out.display()));
    }
    let plan = Plan::new(&checkpoint, &spec, files).await?;
    let tensors = plan.tensors()?;

    std::fs::create_dir_all(out).map_err(Error::io(out))?;
    let companions = copy_companions(&source, &plan.adapter.frozen.tokenizer, out).await?;
    located.keep();
    let mut weights = AtomicFile::create(&out.join(WEIGHTS))?;
    let declared: Vec<_> =
        tensors.iter().map(|tensor| (tensor.name, stored, &*tensor.from.0.shape)).collect();
    let offsets = write::begin(&mut weights, &declared, &[("format".into(), "pt".into())].into())?;
    let mut sum = Sum::new(dtype, plan.adapter.scale());
    let total = tensors.iter().map(|tensor| tensor.from.0.bytes).sum();
    let mut done = 0;
    for (tensor, offset) in tensors.iter().zip(offsets) {
        sum.write(tensor.from, tensor.factors, &mut |at, bytes| weights.write_at(offset + at, bytes)).await?;
        done += tensor.from.0.bytes;
        on_progress(Progress::Load { done, total });
    }
    set_dtype(&mut config.values, torch_name);
    plan.describe_in(&mut config.values);
    let config = AtomicFile::with_text(&out.join(CONFIG), &format!("{:#}\n", Value::Object(config.values)))?;

    // The config goes first and comes last, so that a folder that is not whole is no model.
    let mut stale = vec![out.join(CONFIG)];
    let mut files = vec![weights];
    for (name, file) in companions {
        match file {
            Some(file) => files.push(file),
            None => stale.push(out.join(name)),
        }
    }
    files.push(config);
    AtomicFile::finish_together(files, &stale)?;
    Ok(sum.report())
}

/// What transformers reads beside the config and the weights, each written and not yet in place. `None` stands
/// for a file that this model lacks, and that an earlier one in `out` may have left.
async fn copy_companions(
    source: &dyn Source,
    of_adapter: &TokenizerFiles,
    out: &Path,
) -> Result<Vec<(&'static str, Option<AtomicFile>)>> {
    let tokenizer = of_adapter.over(&TokenizerFiles::of_model(source).await?)?;
    let mut files = Vec::new();
    for name in TokenizerFiles::NAMES {
        let text = tokenizer.texts().find(|(own, _)| *own == name);
        files.push((name, text.map(|(_, text)| AtomicFile::with_text(&out.join(name), text)).transpose()?));
    }
    for name in [GENERATION].into_iter().chain(VOCABULARIES).chain(PROCESSORS) {
        let file = match name {
            GENERATION => source.open(name).await?,
            _ if VOCABULARIES.contains(&name) && of_adapter.has_vocabulary() => None,
            _ => source.open_if_known(name).await?,
        };
        files.push((
            name,
            match file {
                Some(file) => Some(copy(&*file, &out.join(name)).await?),
                None => None,
            },
        ));
    }
    Ok(files)
}

async fn copy(file: &dyn File, path: &Path) -> Result<AtomicFile> {
    let mut copy = AtomicFile::create(path)?;
    copy_bytes(file, 0..file.size(), &mut copy, 0).await?;
    Ok(copy)
}

/// In both spellings, and in nested configs too.
fn set_dtype(config: &mut Map<String, Value>, name: &str) {
    for (key, value) in config {
        match value {
            Value::Object(nested) => set_dtype(nested, name),
            _ if key == "dtype" || key == "torch_dtype" => *value = name.into(),
            _ => {}
        }
    }
}
