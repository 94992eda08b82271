//! Reads `adapter_config.json`, as PEFT or mlx-lm writes it.

use serde_json::{Value, json};

use super::MAX_RANK;
use crate::base::Result;
use crate::models::Config;

/// PEFT's settings that are read here, or that change nothing once an adapter is trained. Of `bias` and
/// `ensure_weight_tying`, only the tensors that they brought count, and a linear layer ignores `fan_in_fan_out`.
/// Any other setting has to be off.
const UNDERSTOOD: &str = "peft_type r lora_alpha use_rslora target_modules init_lora_weights exclude_modules \
    layers_to_transform layers_pattern modules_to_save task_type auto_mapping peft_version revision \
    base_model_name_or_path inference_mode lora_dropout megatron_core qalora_group_size runtime_config bias \
    ensure_weight_tying fan_in_fan_out eva_config loftq_config corda_config";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trainer {
    Peft,
    Mlx,
}

pub(super) struct Settings {
    pub trainer: Trainer,
    pub rank: usize,
    pub alpha: f64,
    pub rslora: bool,
    /// What the config lists. Without a list, the tensors alone say what is adapted.
    pub targets: Option<Vec<String>>,
    /// Whether the config leaves some of the targets out.
    pub partial: bool,
    pub modules_to_save: Vec<String>,
}

impl Settings {
    pub fn read(config: &Config) -> Result<Self> {
        let has = |key| config.values.contains_key(key);
        let is_of_mlx = !has("peft_type") && (has("lora_parameters") || has("fine_tune_type"));
        let settings = if is_of_mlx { Self::of_mlx(config)? } else { Self::of_peft(config)? };
        if settings.rank > MAX_RANK || !(settings.alpha as f32).is_finite() {
            let cause = format!("the rank is past {MAX_RANK}, or the scale past the range of f32");
            return Err(config.unsupported(cause));
        }
        Ok(settings)
    }

    fn of_peft(config: &Config) -> Result<Self> {
        check_supported(config)?;
        let config = config.with_defaults(json!({ "r": 8, "lora_alpha": 8 }));
        let is_pattern = config.values.get("target_modules").is_some_and(Value::is_string);
        let is_on = |key: &str| config.values.get(key).is_some_and(|value| !is_off(value));
        Ok(Self {
            trainer: Trainer::Peft,
            rank: config.size("r")?,
            alpha: config.require("lora_alpha")?,
            rslora: config.flag("use_rslora")?,
            targets: if is_pattern { None } else { config.get("target_modules")? },
            partial: is_on("exclude_modules") || is_on("layers_to_transform"),
            modules_to_save: config.get("modules_to_save")?.unwrap_or_default(),
        })
    }

    /// mlx-lm gives the scale itself, where PEFT gives it times the rank.
    fn of_mlx(config: &Config) -> Result<Self> {
        config.expect("fine_tune_type", "lora")?;
        config.expect("use_dora", false)?;
        let parameters = config.nested("lora_parameters")?;
        let parameters = parameters.ok_or_else(|| config.invalid("lora_parameters is missing"))?;
        let rank = parameters.size("rank")?;
        Ok(Self {
            trainer: Trainer::Mlx,
            rank,
            alpha: parameters.require::<f64>("scale")? * rank as f64,
            rslora: false,
            targets: None,
            partial: false,
            modules_to_save: Vec::new(),
        })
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
