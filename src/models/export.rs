//! Writes a model's folder, all at once or not at all.

use std::path::Path;

use serde_json::{Map, Value};

use super::CONFIG_FILE;
use super::inputs::Inputs;
use crate::base::{DType, Error, Result};
use crate::formats::{AtomicFile, File, copy_bytes};
use crate::sources::Source;
use crate::text::TokenizerFiles;

pub(super) const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const GENERATION: &str = "generation_config.json";
/// The other forms of a vocabulary, which transformers reads and we do not.
const VOCABULARIES: [&str; 5] =
    ["added_tokens.json", "vocab.json", "merges.txt", "tokenizer.model", "spiece.model"];
const PROCESSORS: [&str; 2] = ["preprocessor_config.json", "processor_config.json"];

/// A folder whose files are written, and not yet in place.
pub(super) struct Export<'a> {
    out: &'a Path,
    pub weights: AtomicFile,
    companions: Vec<(&'static str, Option<AtomicFile>)>,
}

impl<'a> Export<'a> {
    /// Refuses a folder that holds one of the `inputs`, or an adapter, which transformers would add to the weights.
    pub fn check(op: &'static str, out: &Path, inputs: &Inputs) -> Result<()> {
        if out.join(CONFIG_FILE).exists()
            || [CONFIG, WEIGHTS].iter().any(|name| inputs.contains(&out.join(name)))
        {
            return Err(Error::argument(
                op,
                "a folder that holds neither the model nor an adapter",
                out.display(),
            ));
        }
        Ok(())
    }

    /// Copies the tokenizer and its like from `source`, unless an adapter has its own.
    pub async fn begin(out: &'a Path, source: &dyn Source, of_adapter: &TokenizerFiles) -> Result<Self> {
        std::fs::create_dir_all(out).map_err(Error::io(out))?;
        let companions = copy_companions(source, of_adapter, out).await?;
        Ok(Self { out, weights: AtomicFile::create(&out.join(WEIGHTS))?, companions })
    }

    /// The config goes first and comes last, so that a folder that is not whole is no model.
    pub fn finish(self, config: Map<String, Value>) -> Result<()> {
        let path = self.out.join(CONFIG);
        let config = AtomicFile::with_text(&path, &format!("{:#}\n", Value::Object(config)))?;
        let mut stale = vec![path];
        let mut files = vec![self.weights];
        for (name, file) in self.companions {
            match file {
                Some(file) => files.push(file),
                None => stale.push(self.out.join(name)),
            }
        }
        files.push(config);
        AtomicFile::finish_together(files, &stale)
    }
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
pub(super) fn set_dtype(config: &mut Map<String, Value>, dtype: DType) {
    let name = match dtype {
        DType::BF16 => "bfloat16",
        DType::F16 => "float16",
        _ => "float32",
    };
    for (key, value) in config {
        match value {
            Value::Object(nested) => set_dtype(nested, dtype),
            _ if key == "dtype" || key == "torch_dtype" => *value = name.into(),
            _ => {}
        }
    }
}
