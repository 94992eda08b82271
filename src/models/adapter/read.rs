//! Reads an adapter's files, as PEFT or mlx-lm writes them.

use std::collections::BTreeMap;

use super::names::{EMBEDDING_FACTORS, LINEAR_FACTORS, PREFIX, current, is_embedding};
use super::settings::{Settings, Trainer};
use super::{CONFIG_FILE, WEIGHTS_FILE};
use crate::base::{DType, Error, Result};
use crate::formats::safetensors::Entry;
use crate::formats::{FLOATS, File, read_as};
use crate::models::Config;
use crate::sources::{Checkpoint, Source, require};
use crate::text::TokenizerFiles;

const MLX_WEIGHTS_FILE: &str = "adapters.safetensors";
/// After a module's name in that file, for its A and its B, both transposed.
const MLX_FACTORS: [&str; 2] = [".lora_a", ".lora_b"];

/// An adapter's files, read and checked as far as that needs no model.
pub(crate) struct AdapterFiles {
    pub(super) settings: Settings,
    pub(super) weights: Checkpoint,
    /// Each module's A [rank, in] and B [out, rank], by its current name.
    pub(super) factors: BTreeMap<String, [Option<Factor>; 2]>,
    /// The names in `weights` of the tensors that are no factors.
    pub(super) whole: Vec<String>,
    pub(super) tokenizer: TokenizerFiles,
}

pub(super) struct Factor {
    /// As in the file, for messages.
    pub name: String,
    pub transposed: bool,
    /// As it is used here.
    pub shape: [usize; 2],
    pub values: Vec<f32>,
}

impl AdapterFiles {
    pub async fn read(source: &dyn Source) -> Result<Self> {
        let config = Config::read(&*require(source, CONFIG_FILE).await?).await?;
        let settings = Settings::read(&config)?;
        let weights = Checkpoint::of_file(open_weights(source, settings.trainer).await?).await?;

        let mut factors = BTreeMap::<_, [Option<Factor>; 2]>::new();
        let mut whole = Vec::new();
        for entry in weights.entries() {
            let found = weights.get(&entry.name).expect("it is one of the entries");
            if !FLOATS.contains(&entry.dtype) {
                return Err(refusal(found, "is not bf16, f16, f32 or f64"));
            }
            let Some((module, side, transposed)) = factor_named(&entry.name, settings.trainer) else {
                whole.push(entry.name.clone());
                continue;
            };
            let factor = read_factor(found, transposed).await?;
            if factors.entry(module).or_default()[side].replace(factor).is_some() {
                return Err(refusal(found, "is there under two names"));
            }
        }
        let tokenizer = TokenizerFiles::of_adapter(source).await?;
        Ok(Self { settings, weights, factors, whole, tokenizer })
    }

    /// The model that the adapter's config names as its base.
    #[cfg(not(target_arch = "wasm32"))]
    pub async fn base(source: &dyn Source) -> Result<Option<String>> {
        let config = Config::read(&*require(source, CONFIG_FILE).await?).await?;
        let names = ["base_model_name_or_path", "model"].map(|key| config.values.get(key)?.as_str());
        Ok(names.into_iter().flatten().find(|name| !name.is_empty()).map(String::from))
    }
}

async fn open_weights(source: &dyn Source, trainer: Trainer) -> Result<Box<dyn File>> {
    let name = if trainer == Trainer::Mlx { MLX_WEIGHTS_FILE } else { WEIGHTS_FILE };
    if let Some(file) = source.open(name).await? {
        return Ok(file);
    }
    if source.contains("adapter_model.bin").await? {
        let cause = "pickle adapters are not supported; save it as safetensors";
        return Err(Error::unsupported(source.describe("adapter_model.bin"), cause));
    }
    Err(source.missing(name))
}

fn refusal((entry, file): (&Entry, &dyn File), cause: &str) -> Error {
    Error::unsupported(file.name(), format!("tensor {:?} {cause}", entry.name))
}

/// For a factor's name: its module, 0 for A or 1 for B, and whether it is stored transposed.
fn factor_named(name: &str, trainer: Trainer) -> Option<(String, usize, bool)> {
    let ending_in = |name: &str, ends: [&str; 2]| {
        (0..2).find_map(|side| Some((current(name.strip_suffix(ends[side])?), side)))
    };
    if trainer == Trainer::Mlx {
        let (module, side) = ending_in(name, MLX_FACTORS)?;
        // An embedding's `lora_a` is [vocabulary, rank], which is how a B lies.
        return Some(if is_embedding(&module) { (module, 1 - side, false) } else { (module, side, true) });
    }
    let name = name.strip_prefix(PREFIX)?;
    match ending_in(name, LINEAR_FACTORS) {
        Some((module, side)) => Some((module, side, false)),
        None => ending_in(name, EMBEDDING_FACTORS).map(|(module, side)| (module, side, true)),
    }
}

async fn read_factor(found: (&Entry, &dyn File), transposed: bool) -> Result<Factor> {
    let (entry, file) = found;
    let &[rows, columns] = &entry.shape[..] else { return Err(refusal(found, "is not a matrix")) };
    if entry.bytes > 1 << 30 {
        return Err(refusal(found, "is past 1 GiB"));
    }
    let values = DType::F32.decode_all(&read_as(found, 0, rows * columns, DType::F32).await?);
    if !values.iter().all(|value| value.is_finite()) {
        return Err(Error::format(file.name(), format!("tensor {:?} is not finite", entry.name)));
    }
    let name = entry.name.clone();
    Ok(match transposed {
        true => Factor { name, transposed, shape: [columns, rows], values: transpose(&values, rows) },
        false => Factor { name, transposed, shape: [rows, columns], values },
    })
}

/// The transpose of a matrix of `rows` rows.
pub(crate) fn transpose(values: &[f32], rows: usize) -> Vec<f32> {
    (0..values.len()).map(|at| values[at % rows * (values.len() / rows) + at / rows]).collect()
}
