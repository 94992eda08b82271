//! A LoRA adapter on the host, and the two files in which PEFT keeps one.

mod read;

use std::collections::BTreeMap;

pub(crate) use read::AdapterFiles;
use safetensors::Dtype;
use serde_json::json;

use crate::Result;
use crate::formats::{Sink, write};
use crate::nn::Factors;

pub(crate) const CONFIG_FILE: &str = "adapter_config.json";
pub(crate) const WEIGHTS_FILE: &str = "adapter_model.safetensors";
pub(crate) const MAX_RANK: usize = 1024;

/// Around a module's name, in the name of its A and of its B.
const PREFIX: &str = "base_model.model.";
const SUFFIXES: [&str; 2] = [".lora_A.weight", ".lora_B.weight"];
/// Where transformers keeps the decoder of a multimodal model, and where it did before version 4.52.
const NESTED: [&str; 2] = ["model.language_model.", "language_model.model."];

/// A linear module that an adapter may target, by its name in the checkpoint.
pub(crate) struct Module {
    pub name: String,
    pub rows: usize,
    pub width: usize,
}

impl Module {
    /// Its name in transformers today, which is the one that PEFT looks for.
    fn current_name(&self) -> String {
        current(&self.name)
    }

    /// Whether `target` names it, as in PEFT: by its whole name, or by the last parts of that.
    pub fn is(&self, target: &str) -> bool {
        let name = self.current_name();
        name.strip_suffix(&current(target)).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    }

    /// The last part of its name, such as `q_proj`.
    pub fn kind(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }
}

fn current(name: &str) -> String {
    name.strip_prefix(NESTED[1]).map_or(name.to_owned(), |rest| [NESTED[0], rest].concat())
}

/// An adapter that fits a model.
#[derive(Clone)]
pub(crate) struct Adapter {
    pub rank: usize,
    pub alpha: f64,
    /// Whether the scale divides by the rank's root.
    pub rslora: bool,
    /// By the module's name in the checkpoint.
    pub factors: BTreeMap<String, Factors>,
}

impl Adapter {
    pub fn scale(&self) -> f32 {
        (self.alpha / if self.rslora { (self.rank as f64).sqrt() } else { self.rank as f64 }) as f32
    }

    /// The text of `adapter_config.json`, for a model of these `modules` that goes by the name of `base`.
    pub fn config(&self, modules: &[Module], base: Option<&str>) -> String {
        let targeted = || modules.iter().filter(|module| self.factors.contains_key(&module.name));
        let mut targets = Vec::new();
        for module in targeted() {
            // A short name would also match the layers that are left out, and a vision tower's.
            let partial =
                |other: &Module| other.kind() == module.kind() && !self.factors.contains_key(&other.name);
            let name = module.current_name();
            let in_full = name.starts_with(NESTED[0]) || modules.iter().any(partial);
            let target = if in_full { name } else { module.kind().to_owned() };
            targets.extend((!targets.contains(&target)).then_some(target));
        }
        let config = json!({
            "peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": base,
            "r": self.rank, "lora_alpha": self.alpha, "use_rslora": self.rslora, "target_modules": targets,
            "lora_dropout": 0.0, "bias": "none", "inference_mode": true,
        });
        format!("{config:#}\n")
    }

    /// Writes `adapter_model.safetensors`.
    pub fn write(&self, sink: &mut dyn Sink) -> Result<()> {
        let mut tensors = Vec::new();
        for (module, Factors { a, b }) in &self.factors {
            let [a_name, b_name] = SUFFIXES.map(|suffix| [PREFIX, &current(module), suffix].concat());
            tensors.push((a_name, [self.rank, a.len() / self.rank], a));
            tensors.push((b_name, [b.len() / self.rank, self.rank], b));
        }
        let declared: Vec<_> =
            tensors.iter().map(|(name, shape, _)| (&**name, Dtype::F32, &shape[..])).collect();
        let mut metadata = BTreeMap::new();
        metadata.insert("format".into(), "pt".into());
        let offsets = write::begin(sink, &declared, &metadata)?;
        tensors
            .iter()
            .zip(offsets)
            .try_for_each(|(tensor, at)| sink.write_at(at, bytemuck::cast_slice(tensor.2)))
    }
}
