//! From a source's files to a network on a device.

use std::sync::Arc;

use super::families;
use super::files::{Files, read_sentences};
use super::place::{Placed, Plan};
use super::sentences::{SentenceSpec, Sentences};
use super::weights::main_type;
use super::{Compress, Config, Loaded, Model, compress, size};
use crate::base::options::options;
use crate::base::{DType, Error, Result};
use crate::device::Device;
#[cfg(not(target_arch = "wasm32"))]
use crate::sources::locate;
use crate::sources::{OnProgress, Progress, Source};
use crate::text::Tokenizer;

options! {
    /// How to load a [`Model`]. Its weights and KV cache are stored in the type that was chosen for the device, by
    /// [`DeviceOptions::dtype`](crate::DeviceOptions::dtype) or [`Device::with_dtype`], or else in the checkpoint's.
    pub struct LoadOptions {
        /// How values between kernels are stored. The default is f32.
        activations: DType = DType::F32,
        /// Holds the matrices in less memory. A checkpoint that MLX has quantised needs no setting.
        compress: Option<Compress> as Into = None,
        /// The most tokens in a prompt and its answer together. The default, and the most, is the model's own.
        context: Option<usize> as Into = None,
        /// Reads only `config.json`, and makes the weights up. For benchmarks.
        random_weights: bool = false,
        /// A LoRA adapter in PEFT's or mlx-lm's files, as a folder or a Hub id. It stays in f32, beside the weights.
        lora: Option<String> as Into = None,
        /// A branch, tag or commit of the model on the Hub. The default is `main`.
        revision: Option<String> as Into = None,
    }
}

/// The model that the adapter `lora`, a folder or a Hub id, was trained on, as its config names it. `None` if it
/// names none, or a folder that is not on this machine.
#[cfg(not(target_arch = "wasm32"))]
pub async fn base_of_adapter(
    lora: &str,
    on_progress: impl Fn(Progress<'_>) + Send + Sync + 'static,
) -> Result<Option<String>> {
    let on_progress: OnProgress = Arc::new(on_progress);
    let locate = |name: &str| locate(name, None, on_progress.clone());
    let base = super::AdapterFiles::base(&*locate(lora)?).await?;
    Ok(base.filter(|base| locate(base).is_ok()))
}

impl Model {
    /// Loads from a folder, or else by id from the Hugging Face Hub, through its standard cache.
    #[cfg(not(target_arch = "wasm32"))]
    pub async fn load(device: &Device, model: &str, options: &LoadOptions) -> Result<Self> {
        Self::load_with_progress(device, model, options, |_| ()).await
    }

    /// As [`load`](Self::load), telling `on_progress` how far it has come.
    #[cfg(not(target_arch = "wasm32"))]
    pub async fn load_with_progress(
        device: &Device,
        model: &str,
        options: &LoadOptions,
        on_progress: impl Fn(Progress<'_>) + Send + Sync + 'static,
    ) -> Result<Self> {
        let on_progress: OnProgress = Arc::new(on_progress);
        let inputs = super::inputs::Inputs::default();
        // The adapter comes first, so that one that is refused costs no download of the weights.
        let mut lora = None;
        if let Some(name) = &options.lora {
            let source = locate(name, None, on_progress.clone())?;
            lora = Some(super::AdapterFiles::read(&inputs.recording(&*source)).await?);
            source.keep();
        }
        let source = locate(model, options.revision.as_deref(), on_progress.clone())?;
        let loaded = Self::from_source(device, &inputs.recording(&*source), options, &on_progress).await?;
        if !options.random_weights {
            source.keep();
        }
        // An adapter records this name, and may be used from another working directory.
        let path = std::path::absolute(model).ok().filter(|path| path.is_dir());
        let name = Some(path.map_or(model.to_owned(), |path| path.display().to_string()));
        let model = Self(Arc::new(Loaded { name, inputs, ..Arc::unwrap_or_clone(loaded.0) }));
        match lora {
            Some(files) => model.with_adapter(files).await,
            None => Ok(model),
        }
    }

    /// Loads it again from the very files that it came from, and so without the network.
    #[cfg(feature = "server")]
    pub(crate) async fn reload(&self, device: &Device) -> Result<Self> {
        let Loaded { inputs, options, .. } = &*self.0;
        let folder = inputs
            .folder_of("config.json")
            .ok_or_else(|| Error::not_found("config.json", "its folder is unknown"))?;
        Self::load(
            device,
            &folder,
            &options.clone().revision(None).lora(inputs.folder_of(super::CONFIG_FILE)),
        )
        .await
    }

    /// The same model with another LoRA adapter, from a folder or the Hub. It shares the weights.
    #[cfg(not(target_arch = "wasm32"))]
    pub async fn with_lora(&self, lora: &str) -> Result<Self> {
        let source = locate(lora, None, Arc::new(|_| ()))?;
        let files = super::AdapterFiles::read(&*source).await?;
        source.keep();
        self.with_adapter(files).await
    }

    pub(crate) async fn from_source(
        device: &Device,
        source: &dyn Source,
        options: &LoadOptions,
        on_progress: &OnProgress,
    ) -> Result<Self> {
        let Some(file) = source.open("config.json").await? else {
            return Err(match source.missing("config.json") {
                Error::NotFound { file, cause } => Error::not_found(
                    file,
                    format!("{cause}; a model needs it and safetensors weights, not GGUF or pickle"),
                ),
                other => other,
            });
        };
        let config = Config::read(&*file).await?;
        Self::from_config(
            device,
            &config,
            Some(source).filter(|_| !options.random_weights),
            options,
            on_progress,
        )
        .await
    }

    /// Without a source, the weights are random.
    pub(crate) async fn from_config(
        device: &Device,
        config: &Config,
        source: Option<&dyn Source>,
        options: &LoadOptions,
        on_progress: &OnProgress,
    ) -> Result<Self> {
        [options.activations, device.dtype()].iter().try_for_each(|dtype| dtype.expect_float("load"))?;
        // The config and the tokenizer are checked first, so that a model that is refused costs no download.
        let packing = compress::packing(config, options.compress, source.is_none())?;
        let mut spec = families::read(config)?;
        let sentences = read_sentences(config, &mut spec, source).await?;
        size::check_room(device, config, &spec, packing, source).await?;
        let Files { defaults, tokenizer, tokenizer_by_class, checkpoint } =
            Files::read(config, &mut spec, sentences.as_ref().ok(), source).await?;

        let keeps_types = device.chosen_dtype().is_none();
        let own_type = checkpoint.as_ref().filter(|_| keeps_types).map(main_type);
        let mut device = device.with_dtype(own_type.unwrap_or(device.dtype()));
        let plan = Plan {
            spec,
            pooler: sentences.as_ref().ok().map(|sentences| &sentences.pooler),
            checkpoint: checkpoint.as_ref(),
            keeps_types,
            packing,
            activations: options.activations,
        };
        let Placed { network, pooler, by_name, weight_bytes } = loop {
            match plan.place(&device, on_progress).await {
                Err(Error::Gpu { message }) => device = device.stand_in(message).await?,
                outcome => break outcome?,
            }
            device.info().fallback.iter().for_each(|message| on_progress(Progress::Note { message }));
            size::check_room(&device, config, &plan.spec, packing, source).await?;
        };
        device.news().iter().for_each(|message| on_progress(Progress::Note { message }));
        let mut context = plan.spec.context().min(options.context.unwrap_or(usize::MAX));
        let sentences = sentences.map(|SentenceSpec { mut rules, .. }| {
            let most = rules.max_tokens.or(tokenizer.as_ref().ok().and_then(Tokenizer::max_tokens));
            rules.max_tokens = Some(context.min(most.unwrap_or(context)));
            context = rules.max_tokens.filter(|_| !network.generates()).unwrap_or(context);
            Sentences { rules, pooler: pooler.expect("the plan had one") }
        });
        Ok(Self(Arc::new(Loaded {
            device: device.clone(),
            network,
            sentences,
            #[cfg(not(target_arch = "wasm32"))]
            name: None,
            #[cfg(not(target_arch = "wasm32"))]
            inputs: Default::default(),
            weights: by_name.into(),
            keeps_types,
            adapter: None,
            base: None,
            tokenizer,
            tokenizer_by_class,
            defaults,
            options: options.clone().activations(device.stored(options.activations)),
            context,
            weight_bytes,
        })))
    }
}
