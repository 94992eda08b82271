//! The speed of a whole model.

use std::sync::Arc;

use serde::Serialize;
use web_time::Instant;

use crate::generate::Runner;
use crate::models::Config;
use crate::options::options;
use crate::sources::OnProgress;
use crate::{Device, Error, LoadOptions, Model, Result};

options! {
    /// The work that [`model`] times.
    pub struct ModelOptions {
        /// The prompt's length. The default is 128.
        prompt_tokens: usize = 128,
        /// How many tokens are decoded after it. The default is 32.
        new_tokens: usize = 32,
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
}

/// Times a prompt and the decoding after it, once a first run has compiled the shaders.
pub async fn model(model: &Model, options: &ModelOptions) -> Result<ModelSpeed> {
    let &ModelOptions { prompt_tokens, new_tokens } = options;
    let tokens = prompt_tokens.saturating_add(new_tokens);
    if prompt_tokens == 0 || new_tokens == 0 {
        return Err(Error::argument("bench", "at least one token of each kind", 0));
    } else if tokens > model.context() {
        return Err(Error::Context { tokens, context: model.context() });
    }
    let (device, mut runner) = (model.device(), Runner::new(model, tokens)?);
    let prompt: Vec<_> = (0..prompt_tokens).map(|i| (i * 127 % model.vocabulary_size()) as u32).collect();
    let mut run = async |new_tokens: usize| {
        runner.session.rewind(0);
        let start = Instant::now();
        let mut best = runner.prompt(&prompt).await?.top_k(1).await?[0];
        let (prompt_seconds, start, before) =
            (start.elapsed().as_secs_f64(), Instant::now(), device.counters());
        for _ in 0..new_tokens {
            best = runner.step(&[best.0])?.top_k(1).await?[0];
        }
        let (decode_seconds, after) = (start.elapsed().as_secs_f64(), device.counters());
        runner.check([best.1].into_iter())?;
        Ok(ModelSpeed {
            prompt_tokens_per_s: prompt_tokens as f64 / prompt_seconds,
            decode_tokens_per_s: new_tokens as f64 / decode_seconds,
            weight_bytes: model.weight_bytes(),
            kv_cache_bytes: runner.session.cache_bytes(),
            peak_device_bytes: device.peak_bytes(),
            layers: model.0.network.layers(),
            dispatches_per_token: (after.dispatches - before.dispatches) as f64 / new_tokens as f64,
            bind_groups_per_token: (after.bind_groups - before.bind_groups) as f64 / new_tokens as f64,
        })
    };
    run(new_tokens.min(2)).await?;
    run(new_tokens).await
}

/// A model of SmolLM2-135M's shape with random weights, which needs no file and no download.
pub async fn standard_model(device: &Device, options: &LoadOptions) -> Result<Model> {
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
