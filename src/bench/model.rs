//! The speed of a whole model.

use std::sync::Arc;

use serde::Serialize;
use web_time::Instant;

use super::{Ceilings, KernelTime, profile};
use crate::backend::Counters;
use crate::base::options::options;
use crate::base::{Error, Result};
use crate::device::Device;
use crate::engine::{Engine, Event, RequestId, Settings};
use crate::kernels::Work;
use crate::models::{Config, LoadOptions, Model};
use crate::sources::OnProgress;

options! {
    /// The work that [`model`] times.
    pub struct ModelOptions {
        /// The prompt's length. The default is 128.
        prompt_tokens: usize = 128,
        /// How many tokens are decoded after it. The default is 32.
        new_tokens: usize = 32,
        /// The device's ceilings, for the speeds to be given as shares of them.
        ceilings: Option<Ceilings> as Into = None,
        /// Runs once more, to time each kernel; see [`profile`].
        profile: bool = false,
    }
}

/// The speed and the memory of a model.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ModelSpeed {
    /// From the prompt's ids to its next token on the host.
    pub prompt_tokens_per_s: f64,
    /// Greedy decoding, with each token read back.
    pub decode_tokens_per_s: f64,
    /// The same with each token drawn from the 50 likeliest, as most chat models ask.
    pub sampled_tokens_per_s: f64,
    /// On a device that tunes itself, the speed of the prompt with the tiles that a new user gets.
    pub untuned_prompt_tokens_per_s: Option<f64>,
    /// The same for greedy decoding.
    pub untuned_decode_tokens_per_s: Option<f64>,
    /// The bytes of the weights on the device.
    pub weight_bytes: u64,
    /// The bytes of the KV cache.
    pub kv_cache_bytes: u64,
    /// See [`Device::peak_bytes`].
    pub peak_device_bytes: u64,
    /// The decoder's layers.
    pub layers: usize,
    /// For one decoded token, in all.
    pub dispatches_per_token: f64,
    /// How many bind groups had to be made for one decoded token.
    pub bind_groups_per_token: f64,
    /// How many buffers had to be allocated for one.
    pub allocations_per_token: f64,
    /// On a GPU, the host's time to record one: its ops and their encoding, without the calls that submit them.
    pub host_seconds_per_token: Option<f64>,
    /// The least time that the ceilings allow for the prompt's products and attention, over the prompt's time.
    pub prompt_share_of_ceiling: Option<f64>,
    /// The same for decoding, which reading the weights and the KV cache limits.
    pub decode_share_of_ceiling: Option<f64>,
    /// If asked for, the time by kernel of the prompt and the decoding together.
    pub profile: Option<Vec<KernelTime>>,
}

/// Times a prompt and the decoding after it, once a first run has compiled the shaders and a device that tunes
/// itself has finished that. Such a device is first timed untuned.
pub async fn model(model: &Model, options: &ModelOptions) -> Result<ModelSpeed> {
    model.expect_generator("bench")?;
    let &ModelOptions { prompt_tokens, new_tokens, ceilings, .. } = options;
    let tokens = prompt_tokens.saturating_add(new_tokens);
    if prompt_tokens == 0 || new_tokens == 0 {
        return Err(Error::argument("bench", "at least one token of each kind", 0));
    } else if tokens > model.context() {
        return Err(Error::Context { tokens, context: model.context() });
    }
    let prompt: Vec<_> = (0..prompt_tokens).map(|i| (i * 127 % model.vocabulary_size()) as u32).collect();
    let device = model.device();
    let mut run = Run { engine: Engine::new(model, 1), model, prompt, new_tokens, samples: false };
    let untuned = device.untuned(run.warm_up_and_time()).await?;
    device.tune().await?;
    let [start, middle, end] = run.warm_up_and_time().await?;
    run.samples = true;
    let sampled = run.time(new_tokens).await?;
    run.samples = false;

    let rate = |tokens: usize, from: &Mark, to: &Mark| tokens as f64 / (to.time - from.time).as_secs_f64();
    let share = |from: &Mark, to: &Mark| {
        let work = to.work.since(from.work);
        let seconds = (to.time - from.time).as_secs_f64() * 1e9;
        ceilings
            .map(|most| most.share(2.0 * work.multiply_adds as f64 / seconds, work.bytes as f64 / seconds))
    };
    let per_token = |count: fn(&Counters) -> u64| {
        (count(&end.counters) - count(&middle.counters)) as f64 / new_tokens as f64
    };
    let mut speed = ModelSpeed {
        prompt_tokens_per_s: rate(prompt_tokens, &start, &middle),
        decode_tokens_per_s: rate(new_tokens, &middle, &end),
        sampled_tokens_per_s: rate(new_tokens, &sampled[1], &sampled[2]),
        untuned_prompt_tokens_per_s: untuned.as_ref().map(|marks| rate(prompt_tokens, &marks[0], &marks[1])),
        untuned_decode_tokens_per_s: untuned.as_ref().map(|marks| rate(new_tokens, &marks[1], &marks[2])),
        weight_bytes: model.weight_bytes(),
        kv_cache_bytes: run.engine.cache_bytes(),
        peak_device_bytes: device.peak_bytes(),
        layers: model.network().stack().layers.len(),
        dispatches_per_token: per_token(|counters| counters.dispatches),
        bind_groups_per_token: per_token(|counters| counters.bind_groups),
        allocations_per_token: per_token(|counters| counters.allocations),
        host_seconds_per_token: None,
        prompt_share_of_ceiling: share(&start, &middle),
        decode_share_of_ceiling: share(&middle, &end),
        profile: None,
    };
    if device.is_gpu() {
        speed.host_seconds_per_token = Some(run.host_seconds().await?);
    }
    if options.profile {
        let again = async { run.time(new_tokens).await.map(drop) };
        speed.profile = Some(profile(device, again).await?);
    }
    Ok(speed)
}

struct Mark {
    time: Instant,
    work: Work,
    counters: Counters,
}

/// A prompt and its answer, which no end token stops.
struct Run<'a> {
    engine: Engine,
    model: &'a Model,
    prompt: Vec<u32>,
    new_tokens: usize,
    /// Whether it draws its tokens, or takes the likeliest.
    samples: bool,
}

impl Run<'_> {
    async fn warm_up_and_time(&mut self) -> Result<[Mark; 3]> {
        self.time(self.new_tokens.min(4)).await?;
        self.time(self.new_tokens).await
    }

    /// Marks the start, the prompt's end, and the end of the first `decoded` of the new tokens.
    async fn time(&mut self, decoded: usize) -> Result<[Mark; 3]> {
        let device = self.model.device();
        let mark = || Mark { time: Instant::now(), work: device.work(), counters: device.counters() };
        self.engine.forget();
        let id = self.submit(self.new_tokens)?;
        let start = mark();
        self.next_token().await?;
        let middle = mark();
        for _ in 0..decoded {
            self.next_token().await?;
        }
        let end = mark();
        self.engine.cancel(id);
        Ok([start, middle, end])
    }

    /// Records a step of decoding on an idle GPU. The best of five, as a software adapter takes the cores meanwhile.
    async fn host_seconds(&mut self) -> Result<f64> {
        let device = self.model.device();
        let mut best = f64::INFINITY;
        for _ in 0..5 {
            self.submit(1)?;
            self.next_token().await?;
            let submitting = device.counters().submit_seconds;
            let start = Instant::now();
            self.engine.start_step().await?;
            best = best.min(start.elapsed().as_secs_f64() - (device.counters().submit_seconds - submitting));
            self.next_token().await?;
        }
        Ok(best)
    }

    /// Asks for the token that the prompt gives, and for `decoded` more. The last needs no place in the context.
    fn submit(&mut self, decoded: usize) -> Result<RequestId> {
        let mut settings = Settings::greedy(1 + decoded, Vec::new());
        if self.samples {
            settings = Settings { temperature: 0.8, top_k: 50, top_p: 0.95, seed: Some(0), ..settings };
        }
        self.engine.submit_tokens(self.prompt.clone(), &settings, self.model.context() + 1)
    }

    async fn next_token(&mut self) -> Result<()> {
        loop {
            for (_, event) in self.engine.step().await? {
                match event {
                    Event::Chunk(_) => return Ok(()),
                    Event::Failed(error) => return Err(error),
                    Event::Prompt(_) | Event::Finished(_) => {}
                }
            }
        }
    }
}

/// A model of SmolLM2-135M's shape with random weights, which needs no file and no download.
pub async fn standard_model(device: &Device, options: &LoadOptions) -> Result<Model> {
    if let Some(lora) = &options.lora {
        return Err(Error::argument(
            "bench",
            "no adapter for the standard model; `bench model` takes one",
            lora,
        ));
    }
    let config = Config { file: "the standard model".into(), values: Default::default() }.with_defaults(
        serde_json::json!({
            "model_type": "llama", "vocab_size": 49_152, "hidden_size": 576, "intermediate_size": 1536,
            "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3,
            "max_position_embeddings": 8192, "tie_word_embeddings": true,
        }),
    );
    let quiet: OnProgress = Arc::new(|_| ());
    Model::from_config(device, &config, None, options, &quiet).await
}
