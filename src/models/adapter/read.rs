//! Reads PEFT's two files, and fits them to a model.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Adapter, CONFIG_FILE, MAX_RANK, Module, PREFIX, SUFFIXES, WEIGHTS_FILE, current};
use crate::formats::safetensors::read_header;
use crate::formats::{FLOATS, read_as};
use crate::models::Config;
use crate::nn::Factors;
use crate::sources::{Source, require};
use crate::{DType, Error, Result};

/// Settings that are read here, or that change nothing once an adapter is trained. Any other has to be off.
const UNDERSTOOD: &str = "peft_type r lora_alpha use_rslora target_modules init_lora_weights exclude_modules \
    layers_to_transform layers_pattern task_type auto_mapping peft_version base_model_name_or_path revision \
    inference_mode lora_dropout megatron_core qalora_group_size eva_config runtime_config";

/// An adapter's files, read and checked as far as that needs no model.
pub(crate) struct AdapterFiles {
    /// As yet without factors.
    settings: Adapter,
    /// What the config lists. `None` for a pattern, and then the tensors alone say what is adapted.
    targets: Option<Vec<String>>,
    /// Whether the config leaves some of the targets out.
    partial: bool,
    /// How messages name the weights' file.
    file: String,
    /// Shapes and values, by names without the prefix.
    tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
}

impl AdapterFiles {
    pub async fn read(source: &dyn Source) -> Result<Self> {
        let config = Config::read(&*require(source, CONFIG_FILE).await?).await?;
        check_supported(&config)?;
        let config = config.with_defaults(json!({ "r": 8, "lora_alpha": 8 }));
        let (rank, alpha, rslora) =
            (config.size("r")?, config.require("lora_alpha")?, config.flag("use_rslora")?);
        let settings = Adapter { rank, alpha, rslora, factors: BTreeMap::new() };
        if rank > MAX_RANK || !settings.scale().is_finite() {
            return Err(
                config.unsupported(format!("r is past {MAX_RANK}, or lora_alpha past the range of f32"))
            );
        }
        let is_pattern = config.values.get("target_modules").is_some_and(Value::is_string);
        let targets = if is_pattern { None } else { config.get("target_modules")? };
        let partial = ["exclude_modules", "layers_to_transform"]
            .iter()
            .any(|key| config.values.get(*key).is_some_and(|value| !is_off(value)));

        let Some(file) = source.open_if_known(WEIGHTS_FILE).await? else {
            let cause = "pickle adapters are not supported; save it as safetensors";
            return Err(match source.contains("adapter_model.bin").await? {
                true => Error::unsupported(source.describe("adapter_model.bin"), cause),
                false => source.missing(WEIGHTS_FILE),
            });
        };
        let mut tensors = BTreeMap::new();
        for entry in read_header(&*file).await? {
            let refuse = |cause| Error::unsupported(file.name(), format!("tensor {:?} {cause}", entry.name));
            let name =
                entry.name.strip_prefix(PREFIX).filter(|name| SUFFIXES.iter().any(|end| name.ends_with(end)));
            let name = name.ok_or_else(|| refuse("is not the lora_A or lora_B weight of a linear layer"))?;
            if !FLOATS.contains(&entry.dtype) || entry.bytes > 1 << 30 {
                return Err(refuse("is not bf16, f16, f32 or f64, or is past 1 GiB"));
            }
            let bytes = read_as((&entry, &*file), 0, entry.shape.iter().product(), DType::F32, 0.0).await?;
            let values = DType::F32.decode_all(&bytes);
            if !values.iter().all(|value| value.is_finite()) {
                return Err(Error::format(file.name(), format!("tensor {:?} is not finite", entry.name)));
            }
            if tensors.insert(current(name), (entry.shape.clone(), values)).is_some() {
                return Err(refuse("is there under two names"));
            }
        }
        Ok(Self { settings, targets, partial, file: file.name().into(), tensors })
    }

    /// The adapter for a model of these `modules`. Every tensor has to find its place.
    pub fn fit(mut self, modules: &[Module]) -> Result<Adapter> {
        let (mut adapter, file) = (self.settings, self.file);
        let wrong =
            |name: &str, cause: &str| Error::format(&file, format!("tensor \"{PREFIX}{name}\" {cause}"));
        for module in modules {
            let names = SUFFIXES.map(|suffix| module.current_name() + suffix);
            let listed = self.targets.as_ref().map(|targets| targets.iter().any(|target| module.is(target)));
            let present = names.iter().any(|name| self.tensors.contains_key(name));
            if !present && (self.partial || listed != Some(true)) {
                continue;
            }
            if listed == Some(false) {
                return Err(wrong(&names[0], "is for a module that target_modules does not name"));
            }
            let mut take = |name: &str, expected: [usize; 2]| match self.tensors.remove(name) {
                Some((shape, values)) if shape == expected => Ok(values),
                Some((shape, _)) => Err(wrong(
                    name,
                    &format!(
                        "has shape {shape:?}, where r and the model imply {expected:?}; is it another model's?"
                    ),
                )),
                None => Err(wrong(name, "is missing")),
            };
            let a = take(&names[0], [adapter.rank, module.width])?;
            let b = take(&names[1], [module.rows, adapter.rank])?;
            adapter.factors.insert(module.name.clone(), Factors { a, b });
        }
        match self.tensors.keys().next() {
            Some(name) => Err(wrong(name, "has no place among the linear modules of this model's layers")),
            None if adapter.factors.is_empty() => Err(Error::format(&file, "it has no tensors")),
            None => Ok(adapter),
        }
    }
}

/// Refuses every setting that would make PEFT compute something else, also those of its later versions.
fn check_supported(config: &Config) -> Result<()> {
    config.require::<String>("peft_type")?;
    config.expect("peft_type", "LORA")?;
    for (key, value) in &config.values {
        let supported = match key.as_str() {
            // The other ways to start change the model's own weights.
            "init_lora_weights" => {
                value.as_str().is_none_or(|way| ["gaussian", "eva", "orthogonal", "nora"].contains(&way))
            }
            key => is_off(value) || UNDERSTOOD.split(' ').any(|known| known == key),
        };
        if !supported {
            let cause =
                format!("{key} = {value} is not supported; merge this adapter with PEFT, and load that");
            return Err(config.unsupported(cause));
        }
    }
    Ok(())
}

fn is_off(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text == "none",
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        _ => false,
    }
}
