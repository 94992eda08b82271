//! One vector for each text, or one score for each text beside a query.
//!
//! Texts run end to end in batches, without padding. They are sorted by length, so that attention takes those of a
//! batch in few launches.

use serde::Serialize;

use super::EmbedOptions;
use super::overflow::{not_finite, overflowed};
use crate::base::{Error, Result};
use crate::layers::{Batch, Input, Pooler, Probe};
use crate::models::{Model, Sentences, Task};
use crate::text::{Framed, Tokenizer};

/// The tokens of a batch. On the CPU its activations then stay in the cache, and a GPU has enough to do.
const CPU_ROWS: usize = 512;
const GPU_ROWS: usize = 2048;

/// What [`Model::embed`] gives.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Embeddings {
    /// One for each text, in their order.
    pub embeddings: Vec<Vec<f32>>,
    /// How many texts were cut.
    pub truncated: usize,
    /// How many tokens were read in all.
    pub token_count: usize,
}

/// What [`Model::rerank`] gives.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Ranking {
    /// One for each text, in their order. A higher one is a better match.
    pub scores: Vec<f32>,
    /// How many texts were cut.
    pub truncated: usize,
    /// How many tokens were read in all.
    pub token_count: usize,
}

impl From<Embeddings> for Ranking {
    /// Takes a cross-encoder's results, each of which is one score.
    fn from(Embeddings { embeddings, truncated, token_count }: Embeddings) -> Self {
        Self { scores: embeddings.concat(), truncated, token_count }
    }
}

/// Texts on their way through a model, for a caller who shows progress or may stop early.
pub struct Embedder {
    model: Model,
    pooler: Pooler,
    /// The first tokens of each text that pooling passes over.
    skipped: usize,
    /// Each text that is yet to run, with its place among all. The longest are last, and run first.
    waiting: Vec<(usize, Framed)>,
    result: Embeddings,
}

impl Model {
    /// The vector of each text, as sentence-transformers gives it.
    ///
    /// ```no_run
    /// # pollster::block_on(async {
    /// # use brainfloat::{Device, Model};
    /// # let device = Device::new(&Default::default()).await?;
    /// let model = Model::load(&device, "sentence-transformers/all-MiniLM-L6-v2", &Default::default()).await?;
    /// let found = model.embed(&["A cat sleeps.", "A kitten naps."], &Default::default()).await?;
    /// let cosine: f32 = found.embeddings[0].iter().zip(&found.embeddings[1]).map(|(a, b)| a * b).sum();
    /// # Ok::<_, brainfloat::Error>(()) }).unwrap();
    /// ```
    pub async fn embed(&self, texts: &[impl AsRef<str>], options: &EmbedOptions) -> Result<Embeddings> {
        self.embedder(None, texts, options)?.finish().await
    }

    /// How well each text matches `query`, as a cross-encoder finds by reading the two together.
    pub async fn rerank(
        &self,
        query: &str,
        texts: &[impl AsRef<str>],
        options: &EmbedOptions,
    ) -> Result<Ranking> {
        Ok(self.embedder(Some(query), texts, options)?.finish().await?.into())
    }

    /// The length of the vectors that [`embed`](Self::embed) gives, if this model embeds.
    pub fn embedding_size(&self) -> Option<usize> {
        self.sentences("embed", Task::Embed).ok().map(|sentences| sentences.rules.width)
    }

    /// Starts to [`embed`](Self::embed) or, with a `query`, to [`rerank`](Self::rerank). Every text is checked at once,
    /// and one that is refused is an [`Error::Text`] that has its place.
    pub fn embedder(
        &self,
        query: Option<&str>,
        texts: &[impl AsRef<str>],
        options: &EmbedOptions,
    ) -> Result<Embedder> {
        let (op, task) = if query.is_some() { ("rerank", Task::Rerank) } else { ("embed", Task::Embed) };
        let Sentences { rules, pooler } = self.sentences(op, task)?;
        let tokenizer = self.tokenizer()?;
        let prompt = match options.prompt_name.as_ref().or(rules.default_prompt.as_ref()) {
            None => "",
            Some(name) => rules.prompts.get(name).ok_or_else(|| {
                let names: Vec<_> = rules.prompts.keys().map(String::as_str).collect();
                let known = if names.is_empty() { "it has none".to_owned() } else { names.join(", ") };
                Error::argument(
                    op,
                    format!("the name of one of the model's prompts ({known})"),
                    format!("{name:?}"),
                )
            })?,
        };
        let limit = rules.max_tokens.unwrap_or(self.context());
        let spelt = |prompt: &str, text: &str| match rules.lowercase {
            true => prompt.chars().chain(text.chars()).flat_map(char::to_lowercase).collect(),
            false => [prompt, text].concat(),
        };
        let query = query.map(|query| spelt(prompt, query));

        let mut result = Embeddings { embeddings: vec![Vec::new(); texts.len()], ..Embeddings::default() };
        let mut waiting = Vec::new();
        for (index, text) in texts.iter().enumerate() {
            let framed = match &query {
                Some(query) => tokenizer.frame(query, Some(&spelt("", text.as_ref())), limit)?,
                None => tokenizer.frame(&spelt(prompt, text.as_ref()), None, limit)?,
            };
            if let Some(cause) = self.fault_of(&framed, limit, query.is_some(), options) {
                return Err(Error::Text { op, index, cause });
            }
            result.truncated += usize::from(framed.whole_len > limit);
            result.token_count += framed.ids.len();
            waiting.push((index, framed));
        }
        waiting.sort_by_key(|(_, text)| text.ids.len());
        let skipped =
            if rules.include_prompt { 0 } else { prompt_len(tokenizer, &spelt(prompt, ""), limit)? };
        Ok(Embedder { model: self.clone(), pooler: pooler.clone(), skipped, waiting, result })
    }

    fn fault_of(&self, text: &Framed, limit: usize, is_pair: bool, options: &EmbedOptions) -> Option<String> {
        let Framed { ids, whole_len, .. } = text;
        if *whole_len > limit && (!options.truncate || ids.len() > limit) {
            let with = if is_pair { " with the query" } else { "" };
            return Some(format!(
                "has {whole_len} or more tokens{with}, and the model takes {limit}; split it, or use `truncate`"
            ));
        }
        if ids.is_empty() {
            return Some("is empty, and this model's tokenizer adds no token to it".into());
        }
        let stray = ids.iter().find(|&&id| id as usize >= self.vocabulary_size());
        stray.map(|id| format!("has the token {id}, which the tokenizer knows and the model does not"))
    }
}

/// The tokens of a prompt and of what goes before it.
fn prompt_len(tokenizer: &Tokenizer, prompt: &str, limit: usize) -> Result<usize> {
    if prompt.is_empty() {
        return Ok(0);
    }
    let ids = tokenizer.frame(prompt, None, limit)?.ids;
    Ok(ids.len() - usize::from(ids.last().is_some_and(|&id| !tokenizer.has_text(id))))
}

impl Embedder {
    /// Runs one more batch, and gives how many texts are done. `None` means that all were.
    #[allow(clippy::should_implement_trait, reason = "it is async, as a stream's is")]
    pub async fn next(&mut self) -> Result<Option<usize>> {
        let Self { model, pooler, skipped, waiting, result } = self;
        if waiting.is_empty() {
            return Ok(None);
        }
        let device = model.device();
        let stack = model.network().stack();
        let room =
            stack.most_rows(device.max_tensor_bytes()).min(if device.is_gpu() { GPU_ROWS } else { CPU_ROWS });
        let (mut ids, mut types, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
        for (_, text) in waiting.iter().rev() {
            if !ids.is_empty() && ids.len() + text.ids.len() > room {
                break;
            }
            types.resize(ids.len(), 0);
            types.extend(&text.types);
            ids.extend(&text.ids);
            lengths.push(text.ids.len());
        }
        types.resize(ids.len(), 0);

        // Sets aside the overflows of earlier work on the device.
        device.synchronize().await?;
        let overflows = device.overflows();
        let indices = |values: &[u32]| device.indices(values, &[values.len()]);
        let mut batch = Batch::of_texts(Input::Ids(indices(&ids)?), &lengths, model.activations())?;
        batch.types = types.iter().any(|&kind| kind != 0).then(|| indices(&types)).transpose()?;
        let hidden = stack.finish(model.network().forward(&batch, None, &mut Probe::default())?)?;
        let values = pooler.forward(&hidden, &lengths, *skipped)?.to_vec().await?;
        if device.overflows() != overflows {
            return Err(overflowed(model, model.activations()));
        }
        if !values.iter().all(|value| value.is_finite()) {
            return Err(not_finite());
        }
        let done = waiting.drain(waiting.len() - lengths.len()..).rev();
        for ((index, _), vector) in done.zip(values.chunks(values.len() / lengths.len())) {
            result.embeddings[index] = vector.to_vec();
        }
        Ok(Some(result.embeddings.len() - waiting.len()))
    }

    /// Runs whatever is left. A cross-encoder's results make a [`Ranking`].
    pub async fn finish(mut self) -> Result<Embeddings> {
        while self.next().await?.is_some() {}
        Ok(self.result)
    }
}

impl std::fmt::Debug for Embedder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Embedder({} of {} texts left)", self.waiting.len(), self.result.embeddings.len())
    }
}
