//! Opens the files of a model beside its config.

use super::families::Spec;
use super::sentences::SentenceSpec;
use super::{Config, Defaults};
use crate::base::Result;
use crate::sources::{Checkpoint, Source};
use crate::text::{Tokenizer, TokenizerFiles};

pub(super) struct Files {
    pub defaults: Defaults,
    /// Or else how messages name the file that is missing.
    pub tokenizer: Result<Tokenizer, String>,
    pub tokenizer_by_class: bool,
    pub checkpoint: Option<Checkpoint>,
}

impl Files {
    /// The weights come last, so that a model that is refused costs no download of them.
    pub async fn read(
        config: &Config,
        spec: &mut Spec,
        sentences: Option<&SentenceSpec>,
        source: Option<&dyn Source>,
    ) -> Result<Self> {
        let tokenizer_by_class = tokenizer_by_class(config);
        let mut generation = None;
        if let Some(source) = source.filter(|_| spec.generates())
            && let Some(file) = source.open("generation_config.json").await?
        {
            generation = Some(Config::read(&*file).await?);
        }
        let defaults = Defaults::read(config, generation.as_ref())?;
        let Some(source) = source else {
            return Ok(Self {
                defaults,
                tokenizer: Err("tokenizer.json".into()),
                tokenizer_by_class,
                checkpoint: None,
            });
        };
        let files = TokenizerFiles::of_model(source).await?;
        let found = Tokenizer::new(files, tokenizer_by_class, &defaults.end_tokens)?;
        let tokenizer = found.ok_or_else(|| source.describe("tokenizer.json"));
        let mut checkpoint = Checkpoint::open(source).await?;
        for folder in sentences.iter().flat_map(|sentences| &sentences.folders) {
            checkpoint.add_folder(source, folder).await?;
        }
        if let Spec::Transformer(spec) = spec {
            spec.arrange(&mut checkpoint);
        }
        Ok(Self { defaults, tokenizer, tokenizer_by_class, checkpoint: Some(checkpoint) })
    }
}

/// transformers takes Mistral's `tokenizer.json` as it is, whatever class its config names.
pub(super) fn tokenizer_by_class(config: &Config) -> bool {
    config.values.get("model_type").is_none_or(|kind| kind != "mistral")
}

/// What the model does with whole texts, or else why it only generates. A fault in the files for that stops no model
/// that generates.
pub(super) async fn read_sentences(
    config: &Config,
    spec: &mut Spec,
    source: Option<&dyn Source>,
) -> Result<Result<SentenceSpec, String>> {
    let Spec::Transformer(spec) = spec else { return Ok(Err("it is an encoder-decoder".into())) };
    match (SentenceSpec::read(config, spec, source).await, &mut spec.head) {
        (Ok(Some(sentences)), head) => {
            head.iter_mut().for_each(|head| head.optional = true);
            Ok(Ok(sentences))
        }
        (Ok(None), Some(_)) => Ok(Err("it has no modules.json".into())),
        (Ok(None), None) => {
            Err(config
                .unsupported("this decoder does not generate text, and has no modules.json to embed by"))
        }
        (Err(error), Some(_)) => Ok(Err(error.to_string())),
        (Err(error), None) => Err(error),
    }
}

/// Downloads all that loading a model or an adapter from the Hub reads.
#[cfg(feature = "cli")]
pub(crate) async fn pull(
    id: &str,
    revision: Option<&str>,
    on_progress: impl Fn(crate::sources::Progress<'_>) + Send + Sync + 'static,
) -> Result<()> {
    let source = crate::sources::on_the_hub(id, revision, std::sync::Arc::new(on_progress))?;
    match source.open("config.json").await? {
        Some(file) => {
            let config = Config::read(&*file).await?;
            super::compress::packing(&config, None, false)?;
            let mut spec = super::families::read(&config)?;
            let sentences = read_sentences(&config, &mut spec, Some(&source)).await?;
            Files::read(&config, &mut spec, sentences.as_ref().ok(), Some(&source)).await?;
        }
        None if source.contains(super::CONFIG_FILE).await? => _ = super::AdapterFiles::read(&source).await?,
        None => return Err(source.missing("config.json")),
    }
    source.keep();
    Ok(())
}
