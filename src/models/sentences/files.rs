//! Reads the files in which sentence-transformers describes a model.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{PoolerSpec, SentenceSpec, StageSpec, Task, TextRules};
use crate::base::{Error, Result};
use crate::formats::{File, read_json};
use crate::layers::{Function, Pooling};
use crate::models::Config;
use crate::models::families::{self, WAY_OUT};
use crate::models::transformer::TransformerSpec;
use crate::models::weights::NormSpec;
use crate::ops::Gelu;
use crate::sources::{Source, require, stays_inside};

const MODULES: &str = "modules.json";
/// No model has nearly so many, and each costs a download.
const MAX_MODULES: usize = 16;

/// The older way to choose poolings, in the order in which their results are joined.
const POOLING_FLAGS: [(&str, Pooling); 6] = [
    ("pooling_mode_cls_token", Pooling::Cls),
    ("pooling_mode_max_tokens", Pooling::Max),
    ("pooling_mode_mean_tokens", Pooling::Mean),
    ("pooling_mode_mean_sqrt_len_tokens", Pooling::MeanSqrtLen),
    ("pooling_mode_weightedmean_tokens", Pooling::WeightedMean),
    ("pooling_mode_lasttoken", Pooling::LastToken),
];

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl SentenceSpec {
    /// `None` for a decoder without these files. An encoder without them has sentence-transformers' defaults.
    pub async fn read(
        config: &Config,
        network: &TransformerSpec,
        source: Option<&dyn Source>,
    ) -> Result<Option<Self>> {
        let classifier = families::classifier(config, network)?;
        let listing = match source {
            // An embedding model may be nothing without the file, so only a confirmed absence counts.
            Some(source) if network.head.is_none() && classifier.is_none() => source.open(MODULES).await?,
            Some(source) => source.open_if_known(MODULES).await?,
            None => None,
        };
        if listing.is_none() && !families::is_encoder(network) && (source.is_some() || network.head.is_some())
        {
            return Ok(None);
        }
        let task = if classifier.is_some() { Task::Rerank } else { Task::Embed };
        let rules = TextRules {
            task,
            prompts: Default::default(),
            default_prompt: None,
            include_prompt: true,
            lowercase: false,
            max_tokens: None,
            width: 0,
        };
        let mut spec = Self { rules, pooler: PoolerSpec::default(), folders: Vec::new() };
        let mut settings = Config { values: Default::default(), ..config.clone() };
        if let Some((listing, source)) = listing.zip(source) {
            settings = optional(source, "config_sentence_transformers.json").await?;
            spec.read_prompts(&settings)?;
            spec.read_modules(source, &*listing, network.hidden).await?;
            if !spec.pooler.poolings.is_empty() {
                let is_reranker =
                    settings.values.get("model_type").is_some_and(|kind| kind == "CrossEncoder");
                spec.rules.task = if is_reranker { Task::Rerank } else { Task::Embed };
            } else if classifier.is_none() {
                return Err(Error::unsupported(
                    listing.name(),
                    format!("it lists no Pooling module; {WAY_OUT}"),
                ));
            }
        }
        if spec.pooler.poolings.is_empty() {
            spec.pooler =
                classifier.unwrap_or(PoolerSpec { poolings: vec![Pooling::Mean], stages: Vec::new() });
        }
        let last = match spec.rules.task {
            Task::Embed => settings.optional_size("truncate_dim")?.map(Function::Keep),
            Task::Rerank => score_function(config, &settings)?,
        };
        spec.pooler.stages.extend(last.map(StageSpec::Function));
        spec.rules.width = spec.pooler.width(network.hidden);
        if spec.rules.task == Task::Rerank && spec.rules.width != 1 {
            let cause = format!(
                "this cross-encoder gives {} scores for a text, and only one is supported",
                spec.rules.width
            );
            return Err(config.unsupported(cause));
        }
        Ok(Some(spec))
    }

    fn read_prompts(&mut self, settings: &Config) -> Result<()> {
        let prompts: Option<serde_json::Map<String, Value>> = settings.get("prompts")?;
        let text = |(name, text): (String, Value)| (name, text.as_str().unwrap_or_default().to_owned());
        self.rules.prompts = prompts.into_iter().flatten().map(text).collect();
        self.rules.default_prompt = settings.get("default_prompt_name")?;
        match &self.rules.default_prompt {
            Some(name) if !self.rules.prompts.contains_key(name) => {
                Err(settings.invalid(format!("default_prompt_name is {name:?}, which prompts does not have")))
            }
            _ => Ok(()),
        }
    }

    async fn read_modules(&mut self, source: &dyn Source, listing: &dyn File, hidden: usize) -> Result<()> {
        let modules: Vec<Module> = read_json(listing).await?;
        if modules.len() > MAX_MODULES {
            return Err(Error::unsupported(
                listing.name(),
                format!("it lists more than {MAX_MODULES} modules"),
            ));
        }
        for (i, Module { path, class }) in modules.iter().enumerate() {
            let own = async || Config::read(&*require(source, &format!("{path}/config.json")).await?).await;
            let name = class.strip_prefix("sentence_transformers.").and_then(|rest| rest.rsplit('.').next());
            let width = self.pooler.width(hidden);
            match (i, name.filter(|_| if i == 0 { path.is_empty() } else { stays_inside(path) })) {
                (0, Some("Transformer")) => {
                    self.read_transformer(&optional(source, "sentence_bert_config.json").await?)?
                }
                (1, Some("Pooling")) => self.read_pooling(&own().await?)?,
                (2.., Some("Dense")) => self.read_dense(&own().await?, path, width)?,
                (2.., Some("LayerNorm")) => {
                    let spec = NormSpec::layer(1e-5, true);
                    self.pooler.stages.push(StageSpec::Norm { module: format!("{path}.norm"), width, spec });
                    self.folders.push(path.clone());
                }
                (2.., Some("Normalize")) => self.pooler.stages.push(StageSpec::Function(Function::Normalize)),
                (2.., Some("Dropout")) => {}
                _ => {
                    let cause =
                        format!("the module {class:?} in {path:?} is not supported in this place; {WAY_OUT}");
                    return Err(Error::unsupported(listing.name(), cause));
                }
            }
        }
        Ok(())
    }

    fn read_transformer(&mut self, config: &Config) -> Result<()> {
        if config.nested("modality_config")?.is_some_and(|kinds| kinds.values.contains_key("message")) {
            return Err(config
                .unsupported(format!("texts that go through a chat template are not supported; {WAY_OUT}")));
        }
        config.expect("processing_kwargs", json!({}))?;
        self.rules.max_tokens = config.optional_size("max_seq_length")?;
        self.rules.lowercase = config.flag("do_lower_case")?;
        Ok(())
    }

    fn read_pooling(&mut self, config: &Config) -> Result<()> {
        let mut poolings = config.list("pooling_mode")?.unwrap_or_default();
        if poolings.is_empty() {
            for (key, pooling) in POOLING_FLAGS {
                poolings.extend(config.flag(key)?.then_some(pooling));
            }
        }
        if poolings.len() > POOLING_FLAGS.len() {
            return Err(config.unsupported("pooling_mode lists more poolings than there are"));
        }
        self.pooler.poolings = if poolings.is_empty() { vec![Pooling::Mean] } else { poolings };
        self.rules.include_prompt = config.get("include_prompt")?.unwrap_or(true);
        Ok(())
    }

    fn read_dense(&mut self, config: &Config, folder: &str, width: usize) -> Result<()> {
        config.expect("in_features", width)?;
        config.expect("module_input_name", "sentence_embedding")?;
        config.expect("use_residual", false)?;
        let (rows, bias) = (config.size("out_features")?, config.get("bias")?.unwrap_or(true));
        self.pooler.stages.push(StageSpec::Dense { module: format!("{folder}.linear"), rows, width, bias });
        let class = config.get("activation_function")?.unwrap_or_else(|| "torch.nn.Tanh".to_owned());
        self.pooler.stages.extend(function(config, &class)?.map(StageSpec::Function));
        self.folders.push(folder.to_owned());
        Ok(())
    }
}

/// A file that may be absent, and then sets nothing.
async fn optional(source: &dyn Source, name: &str) -> Result<Config> {
    match source.open(name).await? {
        Some(file) => Config::read(&*file).await,
        None => Ok(Config { file: source.describe(name), values: Default::default() }),
    }
}

/// What a reranker's logit goes through. Three generations of files have it in three places.
fn score_function(config: &Config, settings: &Config) -> Result<Option<Function>> {
    let nested =
        config.nested("sentence_transformers")?.map(|own| own.get("activation_fn")).transpose()?.flatten();
    let class: Option<String> =
        settings.get("activation_fn")?.or(nested).or(config.get("sbert_ce_default_activation_function")?);
    class.map_or(Ok(Some(Function::Sigmoid)), |class| function(config, &class))
}

/// One of PyTorch's activations, by its class.
fn function(config: &Config, class: &str) -> Result<Option<Function>> {
    match class.strip_prefix("torch.").and_then(|rest| rest.rsplit('.').next()) {
        Some("Identity") => Ok(None),
        Some("Tanh") => Ok(Some(Function::Tanh)),
        Some("Sigmoid") => Ok(Some(Function::Sigmoid)),
        Some("ReLU") => Ok(Some(Function::Relu)),
        Some("SiLU") => Ok(Some(Function::Silu)),
        Some("GELU") => Ok(Some(Function::Gelu(Gelu::None))),
        _ => Err(config.unsupported(format!("the activation {class:?} is not supported"))),
    }
}
