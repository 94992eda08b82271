//! Writes an adapter as PEFT's files.

use std::borrow::Cow;

use safetensors::Dtype;
use serde_json::json;

use super::names::{EMBEDDING_FACTORS, LINEAR_FACTORS, NESTED, PREFIX, current, is_embedding};
use super::read::transpose;
use super::{Adapter, CONFIG_FILE, Module};
use crate::base::Result;
use crate::formats::{Sink, copy_bytes, write};
use crate::layers::Factors;

/// One of the factors as it is stored.
struct Stored<'a> {
    name: String,
    shape: [usize; 2],
    values: Cow<'a, [f32]>,
}

impl Adapter {
    /// The names and contents of its text files, with `adapter_config.json` last, for a model of these `modules`
    /// that goes by the name of `base`.
    pub fn text_files(&self, modules: &[Module], base: Option<&str>) -> Vec<(&'static str, String)> {
        let mut config = json!({
            "peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": base,
            "r": self.rank, "lora_alpha": self.alpha, "use_rslora": self.rslora,
            "target_modules": self.targets(modules), "lora_dropout": 0.0, "bias": "none", "inference_mode": true,
        });
        if !self.frozen.modules_to_save.is_empty() {
            config["modules_to_save"] = json!(self.frozen.modules_to_save);
        }
        let tokenizer = self.frozen.tokenizer.texts().map(|(name, text)| (name, text.to_owned()));
        tokenizer.chain([(CONFIG_FILE, format!("{config:#}\n"))]).collect()
    }

    fn targets(&self, modules: &[Module]) -> Vec<String> {
        let mut targets = Vec::new();
        for module in modules.iter().filter(|module| self.factors.contains_key(&module.name)) {
            // A short name would also match the layers that are left out, and a vision tower's.
            let left_out =
                |other: &Module| other.kind() == module.kind() && !self.factors.contains_key(&other.name);
            let name = current(&module.name);
            let in_full = name.starts_with(NESTED) || modules.iter().any(left_out);
            let target = if in_full { name } else { module.kind().to_owned() };
            if !targets.contains(&target) {
                targets.push(target);
            }
        }
        targets.extend(self.frozen.factors.keys().cloned());
        targets
    }

    /// Writes `adapter_model.safetensors`.
    pub async fn write(&self, sink: &mut dyn Sink) -> Result<()> {
        let all = self.factors.iter().chain(&self.frozen.factors);
        let factors: Vec<_> =
            all.flat_map(|(module, factors)| self.stored(&current(module), factors)).collect();
        let mut whole = Vec::new();
        if let Some((file, names)) = &self.frozen.file {
            whole.extend(names.iter().filter_map(|name| file.get(name)));
        }

        let mut declared: Vec<_> = factors.iter().map(|f| (&*f.name, Dtype::F32, &f.shape[..])).collect();
        declared.extend(whole.iter().map(|(entry, _)| (&*entry.name, entry.dtype, &*entry.shape)));
        let offsets = write::begin(sink, &declared, &[("format".into(), "pt".into())].into())?;
        for (factor, &offset) in factors.iter().zip(&offsets) {
            sink.write_at(offset, bytemuck::cast_slice(&factor.values))?;
        }
        for (&(entry, file), &offset) in whole.iter().zip(&offsets[factors.len()..]) {
            copy_bytes(file, entry.offset..entry.offset + entry.bytes, sink, offset).await?;
        }
        Ok(())
    }

    fn stored<'a>(&self, module: &str, Factors { a, b }: &'a Factors) -> [Stored<'a>; 2] {
        let sides = [(a, [self.rank, a.len() / self.rank]), (b, [b.len() / self.rank, self.rank])];
        std::array::from_fn(|side| {
            let (values, [rows, width]) = sides[side];
            let name = |ends: [&str; 2]| [PREFIX, module, ends[side]].concat();
            if is_embedding(module) {
                Stored {
                    name: name(EMBEDDING_FACTORS),
                    shape: [width, rows],
                    values: transpose(values, rows).into(),
                }
            } else {
                Stored { name: name(LINEAR_FACTORS), shape: [rows, width], values: values.into() }
            }
        })
    }
}
