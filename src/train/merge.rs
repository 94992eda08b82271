//! Adds an adapter into a model's weights, on the host and a slice at a time.

use std::path::Path;
use std::sync::Arc;

use safetensors::Dtype;
use serde::Serialize;
use serde_json::Value;

use crate::formats::safetensors::Entry;
use crate::formats::{AtomicFile, FLOATS, File, Sink, read_as, remove_file, write, write_file};
use crate::models::{AdapterFiles, CONFIG_FILE, Config, Module, check_architecture};
use crate::nn::Factors;
use crate::sources::{Checkpoint, OnProgress, Source, locate, require};
use crate::{DType, Error, Progress, Result};

/// Values at a time.
const SLICE: usize = 1 << 20;
/// What transformers reads beside the config and the weights.
const COMPANIONS: &str = "generation_config.json tokenizer.json tokenizer_config.json special_tokens_map.json \
    added_tokens.json chat_template.jinja vocab.json merges.txt tokenizer.model spiece.model \
    preprocessor_config.json processor_config.json";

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

/// Writes `model` plus the adapter `lora` into the folder `out`, as a checkpoint of `dtype` that transformers loads.
/// Both are folders or Hub ids. It needs no device, and the model may be larger than memory.
///
/// A change below half a weight's step is lost, and in bf16 that is 0.2% to 0.4% of the weight. An adapter
/// that is loaded with [`LoadOptions::lora`](crate::LoadOptions::lora) loses nothing.
pub async fn merge(
    model: &str,
    lora: &str,
    out: impl AsRef<Path>,
    dtype: DType,
    on_progress: impl Fn(Progress<'_>) + Send + Sync + 'static,
) -> Result<Merge> {
    let (out, on_progress): (_, OnProgress) = (out.as_ref(), Arc::new(on_progress));
    let (stored, torch_name) = match dtype {
        DType::BF16 => (Dtype::BF16, "bfloat16"),
        DType::F16 => (Dtype::F16, "float16"),
        DType::F32 => (Dtype::F32, "float32"),
        DType::U32 => return Err(Error::dtype("merge", "bf16, f16 or f32", dtype)),
    };
    // transformers would add an adapter that it finds beside the weights a second time.
    let is_model =
        out.canonicalize().is_ok_and(|out| Path::new(model).canonicalize().is_ok_and(|m| m == out));
    if is_model || out.join(CONFIG_FILE).exists() {
        return Err(Error::argument(
            "merge",
            "a folder that holds neither the model nor an adapter",
            out.display(),
        ));
    }
    let files = AdapterFiles::read(&*locate(lora, None, on_progress.clone())?).await?;
    let source = locate(model, None, on_progress.clone())?;
    let mut config = Config::read(&*require(&*source, "config.json").await?).await?;
    check_architecture(&config)?;
    let checkpoint = Checkpoint::open(&*source).await?;
    let adapter = files.fit(&checkpoint.entries().filter_map(module_of).collect::<Vec<_>>())?;

    std::fs::create_dir_all(out).map_err(Error::io(out))?;
    let mut sink = AtomicFile::create(&out.join("model.safetensors"))?;
    let declared: Vec<_> = checkpoint.entries().map(|entry| (&*entry.name, stored, &*entry.shape)).collect();
    let offsets = write::begin(&mut sink, &declared, &[("format".into(), "pt".into())].into())?;
    let (mut sum, mut done) =
        (Sum { dtype, scale: adapter.scale(), report: Merge::default(), squares: [0.0; 2] }, 0);
    let total = checkpoint.entries().map(|entry| entry.bytes).sum();
    for (entry, offset) in checkpoint.entries().zip(offsets) {
        let found = checkpoint.get(&entry.name).expect("it is one of the entries");
        let factors = entry.name.strip_suffix(".weight").and_then(|module| adapter.factors.get(module));
        sum.write(found, factors, &mut |at, bytes| sink.write_at(offset + at, bytes)).await?;
        done += entry.bytes;
        on_progress(Progress::Load { done, total });
    }

    // The config goes first and comes last, so that a folder that is not whole is no model.
    remove_file(&out.join("config.json"))?;
    sink.finish()?;
    copy_companions(&*source, out).await?;
    source.keep();
    set_dtype(&mut config.values, torch_name);
    write_file(&out.join("config.json"), format!("{:#}\n", Value::Object(config.values)).as_bytes())?;
    let [errors, changes] = sum.squares;
    Ok(Merge { relative_error: if changes > 0.0 { (errors / changes).sqrt() } else { 0.0 }, ..sum.report })
}

/// The module whose weight this is, if it is one that loading would adapt.
fn module_of(entry: &Entry) -> Option<Module> {
    let (name, &[rows, width]) = (entry.name.strip_suffix(".weight")?, &entry.shape[..]) else { return None };
    let in_layer = (name.contains(".layers.") || name.contains(".block.")) && !name.contains("vision_tower.");
    (in_layer && rows * width > 0).then(|| Module { name: name.into(), rows, width })
}

struct Sum {
    dtype: DType,
    scale: f32,
    report: Merge,
    /// Of the rounding errors, and of the changes.
    squares: [f64; 2],
}

impl Sum {
    /// Hands `put` one tensor plus its factors' product, in slices, each with its offset in bytes.
    async fn write(
        &mut self,
        found: (&Entry, &dyn File),
        factors: Option<&Factors>,
        put: &mut (dyn FnMut(u64, &[u8]) -> Result<()> + Send),
    ) -> Result<()> {
        let (entry, file) = found;
        if !FLOATS.contains(&entry.dtype) {
            return Err(Error::unsupported(
                file.name(),
                format!("tensor {:?} is {}", entry.name, entry.dtype),
            ));
        }
        let (len, width) = (entry.shape.iter().product(), factors.map_or(1, |_| entry.shape[1]));
        let step = SLICE.next_multiple_of(width);
        for start in (0..len).step_by(step) {
            let read = |dtype| read_as(found, start as u64, step.min(len - start), dtype, 0.0);
            let bytes = match factors {
                None => read(self.dtype).await?,
                Some(factors) => {
                    let mut values = DType::F32.decode_all(&read(DType::F32).await?);
                    (start / width..)
                        .zip(values.chunks_mut(width))
                        .for_each(|(i, row)| self.add(factors, i, row));
                    if !values.iter().all(|value| value.is_finite()) {
                        let message = format!(
                            "tensor {:?} plus the adapter is not finite in {}",
                            entry.name, self.dtype
                        );
                        return Err(Error::Overflow { message });
                    }
                    self.dtype.encode_all(&values)
                }
            };
            put((start * self.dtype.size()) as u64, &bytes)?;
        }
        self.report.merged += usize::from(factors.is_some());
        Ok(())
    }

    /// Adds row `index` of scale · B · A to `row` in f32, and rounds once.
    fn add(&mut self, Factors { a, b }: &Factors, index: usize, row: &mut [f32]) {
        let mut changes = vec![0.0; row.len()];
        for (a, b) in a.chunks(row.len()).zip(&b[index * (a.len() / row.len())..]) {
            changes.iter_mut().zip(a).for_each(|(change, a)| *change += self.scale * b * a);
        }
        for (value, change) in row.iter_mut().zip(changes) {
            let (old, new) = (*value, self.dtype.round(*value + change));
            self.report.changed += u64::from(change != 0.0);
            self.report.rounded_away += u64::from(change != 0.0 && new == self.dtype.round(old));
            self.squares[0] += (f64::from(new) - f64::from(old) - f64::from(change)).powi(2);
            self.squares[1] += f64::from(change).powi(2);
            *value = new;
        }
    }
}

/// Copies the tokenizer and its like, and removes those that an earlier model left.
async fn copy_companions(source: &dyn Source, out: &Path) -> Result<()> {
    for name in COMPANIONS.split(' ') {
        let Some(file) = source.open(name).await? else {
            remove_file(&out.join(name))?;
            continue;
        };
        let mut copy = AtomicFile::create(&out.join(name))?;
        for at in (0..file.size()).step_by(SLICE) {
            let mut bytes = vec![0; SLICE.min((file.size() - at) as usize)];
            file.read_at(at, &mut bytes).await?;
            copy.write_at(at, &bytes)?;
        }
        copy.finish()?;
    }
    Ok(())
}

/// In both spellings, and in nested configs too.
fn set_dtype(config: &mut serde_json::Map<String, Value>, name: &str) {
    for (key, value) in config {
        match value {
            Value::Object(nested) => set_dtype(nested, name),
            _ if key == "dtype" || key == "torch_dtype" => *value = name.into(),
            _ => {}
        }
    }
}
