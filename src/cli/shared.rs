//! The flags that commands share, and what they open.

use std::sync::OnceLock;

use crate::{Backend, Compress, DType, Device, DeviceOptions, LoadOptions, Model};
use clap::builder::{BoolishValueParser, PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use serde::de::DeserializeOwned;

use crate::cli::{Outcome, terminal};

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Shared options")]
pub struct Shared {
    /// A Hugging Face Hub id, or a folder [default: the base of --lora, or HuggingFaceTB/SmolLM2-135M-Instruct to generate]
    #[arg(long, global = true, value_name = "ID|DIR")]
    model: Option<String>,
    /// A branch, tag or commit of the model on the Hub [default: main]
    #[arg(long, global = true, value_name = "REV")]
    pub revision: Option<String>,
    /// A LoRA adapter for the model, in PEFT's or mlx-lm's files
    #[arg(long, global = true, value_name = "DIR|ID")]
    pub lora: Option<String>,
    /// What to run on; auto takes a hardware GPU if there is one, and otherwise the CPU
    #[arg(long, global = true, default_value = "auto", ignore_case = true, value_parser = named::<Backend>(["auto", "gpu", "cpu"]))]
    backend: Backend,
    /// How weights and the KV cache are stored [default: a model's own type, f32 for merge, and otherwise bf16]
    #[arg(long, global = true, ignore_case = true, value_parser = float_type())]
    pub dtype: Option<DType>,
    /// Hold the weights in less memory: with every bit, in 3/4 of it; or rounded to 8 or 4 bits
    #[arg(long, global = true, ignore_case = true, value_parser = named::<Compress>(["lossless", "q8", "q4"]))]
    compress: Option<Compress>,
    /// How values between kernels are stored
    #[arg(long, global = true, default_value = "f32", ignore_case = true, value_parser = float_type())]
    pub activations: DType,
    /// The most tokens in a prompt and its answer together [default: the model's own]
    #[arg(long, global = true, value_name = "N")]
    context: Option<std::num::NonZeroUsize>,
    /// Ask for no more than WebGPU's default limits, and for no optional feature
    #[arg(long, global = true)]
    default_limits: bool,
    /// Force a kernel variant; `doctor` lists them
    #[arg(long, global = true, value_name = "NAME")]
    kernel: Option<String>,
    /// Whether a GPU looks for its fastest kernels [default: on for hardware]
    #[arg(long, global = true, value_name = "on|off", hide_possible_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    autotune: Option<bool>,
    /// The most device memory to use [default: the GPU's, or the system's where the device shares it]
    #[arg(long, global = true, value_name = "MB")]
    memory_limit: Option<u32>,
    /// Print one JSON object
    #[arg(long, global = true)]
    pub json: bool,
    /// The first device that the command has opened.
    #[arg(skip)]
    opened: OnceLock<Device>,
}

/// Parses one of an enum's `names`.
fn named<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    names: [&'static str; 3],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value(name.to_lowercase().into()))
}

fn float_type() -> impl TypedValueParser<Value = DType> {
    PossibleValuesParser::new(["bf16", "f32", "f16"]).try_map(|name| name.parse())
}

/// Parses a number that `valid` accepts.
pub fn number(expected: &'static str, valid: fn(f64) -> bool) -> impl TypedValueParser<Value = f64> {
    move |text: &str| {
        text.parse().ok().filter(|&n: &f64| n.is_finite() && valid(n)).ok_or(format!("expected {expected}"))
    }
}

/// Parses a whole number in `range`.
pub fn count(range: impl std::ops::RangeBounds<u64>) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(range)
}

impl Shared {
    pub fn device_options(&self) -> DeviceOptions {
        DeviceOptions::default()
            .backend(self.backend)
            .dtype(self.dtype)
            .default_limits(self.default_limits)
            .kernel(self.kernel.clone())
            .autotune(self.autotune)
            .memory_limit(self.memory_limit.map(|megabytes| u64::from(megabytes) * 1_000_000))
    }

    /// Opens the device, and announces a fallback.
    pub async fn device(&self) -> Outcome<Device> {
        let device = Device::new(&self.device_options()).await?;
        device.info().fallback.inspect(|reason| terminal::tell("note", reason));
        self.opened.get_or_init(|| device.clone());
        Ok(device)
    }

    /// Announces the variants that have given way while the command ran.
    pub fn announce_news(&self) {
        self.opened
            .get()
            .iter()
            .flat_map(|device| device.news())
            .for_each(|note| terminal::tell("note", &note));
    }

    pub fn load_options(&self) -> LoadOptions {
        LoadOptions::default()
            .compress(self.compress)
            .activations(self.activations)
            .context(self.context.map(usize::from))
            .lora(self.lora.clone())
            .revision(self.revision.clone())
    }

    pub async fn model(&self) -> Outcome<Model> {
        self.model_with(&self.load_options()).await
    }

    /// For a command that has a `default` model of its own.
    pub async fn model_or(&self, default: &str) -> Outcome<Model> {
        self.load(&self.model_name_or(default).await?, &self.load_options()).await
    }

    pub async fn model_with(&self, options: &LoadOptions) -> Outcome<Model> {
        self.load(&self.model_name().await?, options).await
    }

    /// Several models share one device.
    pub async fn load(&self, name: &str, options: &LoadOptions) -> Outcome<Model> {
        let device = match self.opened.get() {
            Some(device) => device.clone(),
            None => self.device().await?,
        };
        Ok(Model::load_with_progress(&device, name, options, terminal::progress_bars()).await?)
    }

    pub async fn model_name(&self) -> Outcome<String> {
        self.model_name_or(DEFAULT_MODEL).await
    }

    /// `--model`, or else the adapter's base, or else the default.
    async fn model_name_or(&self, default: &str) -> Outcome<String> {
        let (None, Some(lora)) = (&self.model, &self.lora) else {
            return Ok(self.model.as_deref().unwrap_or(default).into());
        };
        let (name, reason) = match crate::base_of_adapter(lora, terminal::progress_bars()).await? {
            Some(base) if base == default => return Ok(base),
            Some(base) => (base, "which the adapter was trained on"),
            None => (default.into(), "as the adapter names no base that can be found here"),
        };
        terminal::tell("note", &format!("using {name}, {reason}; --model names another"));
        Ok(name)
    }
}
