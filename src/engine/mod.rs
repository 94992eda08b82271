//! The heads over a loaded model: generating, chatting, scoring, auditing and embedding.
//!
//! All that generates goes through an [`Engine`], which steps its requests together.

mod answer;
mod audit;
mod batch;
mod chat;
mod embed;
mod generation;
mod hidden_states;
mod logprobs;
mod options;
mod overflow;
mod prompt;
mod request;
mod sampler;
mod scheduler;
mod score;
mod settings;
mod step;
mod structure;

pub use answer::{Answer, Chunk, StopReason};
pub use audit::{Audit, LayerAudit};
pub use chat::{Chat, Reply};
pub use embed::{Embedder, Embeddings, Ranking};
pub use generation::Generation;
pub use logprobs::Logprob;
pub use options::{EmbedOptions, EngineOptions, GenerateOptions, ToolChoice};
pub use prompt::Prompt;
use request::Request;
use scheduler::Scheduler;
pub use score::Score;
use serde::Serialize;
pub(crate) use settings::Settings;
use step::Step;

use crate::base::{DType, Error, Result};
use crate::layers::{PROMPT_CHUNK, Probe};
use crate::models::Model;

/// The most requests that run together.
pub(crate) const MAX_BATCH_SIZE: usize = 256;

/// Names a request to an [`Engine`]. They are numbered from 0, in the order in which they were accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct RequestId(u64);

impl RequestId {
    /// How many requests the engine had accepted before this one.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// How much of a prompt has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PromptProgress {
    /// The tokens that have, with those that the cache already held.
    pub read: usize,
    /// The prompt's tokens.
    pub total: usize,
    /// The tokens that the cache already held.
    pub reused: usize,
}

/// What happened to a request in one step. Its last event is `Finished` or `Failed`.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// One more chunk of its prompt has run.
    Prompt(PromptProgress),
    /// Its answer has grown.
    Chunk(Chunk),
    /// Its answer has ended.
    Finished(Answer),
    /// It cannot go on, for a cause of its own such as an overflow. Other requests are not affected.
    Failed(Error),
}

/// Answers several requests together, reading each weight once for all of them.
///
/// It has no thread of its own: it works only inside [`step`](Self::step). Requests may be submitted and cancelled
/// between any two steps, and one that ends gives its place to the next that waits.
///
/// ```no_run
/// # pollster::block_on(async {
/// use brainfloat::{Device, Event, Model};
///
/// let device = Device::new(&Default::default()).await?;
/// let model = Model::load(&device, "HuggingFaceTB/SmolLM2-135M-Instruct", &Default::default()).await?;
/// let mut engine = model.engine(&Default::default())?;
/// engine.submit("Why is the sky blue?", &Default::default())?;
/// engine.submit("Why is grass green?", &Default::default())?;
/// while !engine.is_idle() {
///     for (id, event) in engine.step().await? {
///         if let Event::Finished(answer) = event {
///             println!("{}: {}", id.index(), answer.text);
///         }
///     }
/// }
/// # Ok::<_, brainfloat::Error>(()) }).unwrap();
/// ```
pub struct Engine {
    model: Model,
    activations: DType,
    probe: Probe,
    scheduler: Scheduler,
    accepted: u64,
    /// The next step, if it has been submitted to the device already.
    ahead: Option<Step>,
    /// Set during a step, and so left set if that fails or its future is dropped.
    interrupted: bool,
    /// The device's count of overflows after the last step.
    overflows: u64,
    events: Vec<(RequestId, Event)>,
}

impl Model {
    /// An engine with an empty KV cache of its own.
    pub fn engine(&self, options: &EngineOptions) -> Result<Engine> {
        self.expect_generator("generate")?;
        if !(1..=MAX_BATCH_SIZE).contains(&options.batch_size) {
            let expected = format!("a batch size from 1 to {MAX_BATCH_SIZE}");
            return Err(Error::argument("generate", expected, options.batch_size));
        }
        let mut engine = Engine::new(self, options.batch_size);
        engine.scheduler.kept_tokens = options.kept_tokens;
        Ok(engine)
    }
}

impl Engine {
    pub(crate) fn new(model: &Model, batch_size: usize) -> Self {
        // The logits of a step are one tensor, and so is each activation.
        let max_tensor_bytes = model.device().max_tensor_bytes();
        let rows = model.network().stack().most_rows(max_tensor_bytes);
        let logit_rows = max_tensor_bytes / (4 * model.vocabulary_size() as u64);
        let batch_size = logit_rows.min(rows as u64).clamp(1, batch_size as u64) as usize;
        let chunk = PROMPT_CHUNK.min(rows + 1 - batch_size);
        Self {
            model: model.clone(),
            activations: model.activations(),
            probe: Probe::default(),
            scheduler: Scheduler::new(model.cache(), batch_size, chunk),
            accepted: 0,
            ahead: None,
            interrupted: false,
            overflows: model.device().overflows(),
            events: Vec::new(),
        }
    }

    /// Accepts a request, or says at once why it cannot be answered. No work is done yet.
    pub fn submit(&mut self, prompt: impl Into<Prompt>, options: &GenerateOptions) -> Result<RequestId> {
        let (prompt, settings) = self.model.prepare(prompt.into(), options)?;
        self.submit_tokens(prompt, &settings, self.model.context())
    }

    /// As `submit`, for an answer that ends when it and its prompt have `context` tokens.
    pub(crate) fn submit_tokens(
        &mut self,
        prompt: Vec<u32>,
        settings: &Settings,
        context: usize,
    ) -> Result<RequestId> {
        let id = RequestId(self.accepted);
        let request = Request::new(id, &self.model, prompt, settings, context, &self.scheduler.cache)?;
        self.accepted += 1;
        if request.writer.has_ended() {
            self.events.push((id, Event::Finished(request.writer.into_answer())));
        } else {
            self.scheduler.enqueue(request);
        }
        Ok(id)
    }

    /// Ends a request without any further event, and gives its answer so far. `None` if it has ended already.
    pub fn cancel(&mut self, id: RequestId) -> Option<Answer> {
        let request = self.scheduler.remove(id)?;
        self.events.retain(|event| event.0 != id);
        Some(request.writer.into_answer())
    }

    /// Whether every request has had its last event.
    pub fn is_idle(&self) -> bool {
        self.scheduler.is_empty() && self.events.is_empty()
    }

    /// The bytes that the KV cache takes on the device.
    pub fn cache_bytes(&self) -> u64 {
        self.scheduler.cache.bytes()
    }

    /// The bytes of those of its pages that hold tokens.
    pub fn cache_bytes_in_use(&self) -> u64 {
        self.scheduler.cache.used_bytes()
    }

    /// Gives each running answer one more token, and runs up to 256 tokens of prompts.
    ///
    /// An error concerns the device as a whole. After one, or if this future is dropped, no request is lost: the next
    /// step does the same work again.
    pub async fn step(&mut self) -> Result<Vec<(RequestId, Event)>> {
        self.start_step().await?;
        self.interrupted = true;
        if let Some(step) = self.ahead.take() {
            self.finish_step(step).await?;
        }
        self.interrupted = false;
        Ok(std::mem::take(&mut self.events))
    }

    /// Drops what the cache holds of requests that have ended, so that no later prompt reuses it.
    pub(crate) fn forget(&mut self) {
        self.scheduler.forget();
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine")
            .field("accepted", &self.accepted)
            .field("cache_bytes", &self.cache_bytes())
            .finish()
    }
}
