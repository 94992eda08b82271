//! T5 and Flan-T5: an encoder reads the prompt, and a decoder writes the answer while attending to it.

use std::sync::Arc;

use serde_json::json;

use super::config::Config;
use super::network::{Change, Network, Opening, Part};
use super::weights::{NormSpec, Weights};
use crate::base::{DType, Result};
use crate::device::Device;
use crate::kernels::MAX_HEAD_DIM;
use crate::layers::{
    Activation, Batch, Buckets, Cache, CrossAttention, Dense, Embedding, FeedForward, Input, Keys, Layer,
    Linear, Mixer, Pass, Positions, Probe, RelativeBias, SelfAttention, SequenceId, Stack,
};
use crate::ops::{Fusion, Gelu, Heads, Window};
use crate::tensor::Tensor;

#[derive(Clone, Debug)]
pub(crate) struct T5Spec {
    vocabulary: usize,
    hidden: usize,
    intermediate: usize,
    heads: usize,
    head_dim: usize,
    /// Of the encoder and of the decoder.
    layers: [usize; 2],
    buckets: usize,
    max_distance: usize,
    eps: f64,
    activation: Activation,
    scale_output: bool,
    pub tied: bool,
    decoder_start: u32,
}

impl T5Spec {
    /// Relative positions set no limit of their own.
    pub const CONTEXT: usize = 16_384;

    pub fn read(config: &Config) -> Result<Self> {
        let config = config.with_defaults(json!({
            "relative_attention_num_buckets": 32, "relative_attention_max_distance": 128, "d_kv": 64,
            "layer_norm_epsilon": 1e-6, "feed_forward_proj": "relu", "tie_word_embeddings": true,
        }));
        let (activation, function) = match config.require::<String>("feed_forward_proj")?.as_str() {
            "relu" => (Activation::Relu, "relu"),
            "gated-gelu" => (Activation::GatedGelu(Gelu::Tanh), "gelu_new"),
            "gated-silu" => (Activation::GatedSilu, "silu"),
            other => return Err(config.unsupported(format!("feed_forward_proj {other:?} is not supported"))),
        };
        config.expect("dense_act_fn", function)?;
        let buckets = config.size("relative_attention_num_buckets")?;
        let max_distance = config.size("relative_attention_max_distance")?;
        if buckets < 4 || max_distance <= buckets / 2 {
            return Err(
                config.invalid(format!("{buckets} buckets cannot cover a distance of {max_distance}"))
            );
        }
        let head_dim = config.size("d_kv")?;
        if head_dim > MAX_HEAD_DIM {
            return Err(config.unsupported(format!("d_kv {head_dim} is past the limit of {MAX_HEAD_DIM}")));
        }
        let encoder_layers = config.size("num_layers")?;
        let tied = config.flag("tie_word_embeddings")?;
        Ok(Self {
            vocabulary: config.size("vocab_size")?,
            hidden: config.size("d_model")?,
            intermediate: config.size("d_ff")?,
            heads: config.size("num_heads")?,
            head_dim,
            layers: [encoder_layers, config.optional_size("num_decoder_layers")?.unwrap_or(encoder_layers)],
            eps: config.positive("layer_norm_epsilon")?,
            // transformers 5 always writes the flag as true, and records the scaling by itself.
            scale_output: config.get("scale_decoder_outputs")?.unwrap_or(tied),
            decoder_start: config.get("decoder_start_token_id")?.or(config.get("pad_token_id")?).unwrap_or(0),
            buckets,
            max_distance,
            activation,
            tied,
        })
    }
}

/// The encoder or the decoder.
#[derive(Clone)]
struct Side {
    stack: Stack,
    bias: RelativeBias,
}

impl Side {
    fn load(spec: &T5Spec, weights: &mut Weights, is_decoder: bool) -> Result<Self> {
        let side = if is_decoder { "decoder" } else { "encoder" };
        let mut layers = Vec::new();
        for i in 0..spec.layers[usize::from(is_decoder)] {
            layers.push(load_layer(spec, weights, format!("{side}.block.{i}"), is_decoder)?);
        }
        let bias = (format!("{side}.block.0.layer.0.SelfAttention.relative_attention_bias"), spec.buckets);
        let buckets = Buckets { count: spec.buckets, max_distance: spec.max_distance, causal: is_decoder };
        let bias = RelativeBias { table: weights.plain_table(bias, spec.heads)?, buckets };
        let norm = weights.norm(&format!("{side}.final_layer_norm"), spec.hidden, NormSpec::rms(spec.eps))?;
        Ok(Self { stack: Stack::new(layers, Some(norm), spec.hidden), bias })
    }
}

fn load_layer(spec: &T5Spec, weights: &mut Weights, name: String, is_decoder: bool) -> Result<Layer> {
    let &T5Spec { hidden, intermediate, eps, .. } = spec;
    let heads = Heads { heads: spec.heads, kv_heads: spec.heads, head_dim: spec.head_dim };
    let width = spec.heads * spec.head_dim;
    let norm = |weights: &mut Weights, block: usize| {
        weights.norm(&format!("{name}.layer.{block}.layer_norm"), hidden, NormSpec::rms(eps))
    };
    // Stacks the `modules` of a block, each [rows, columns].
    let linear = |weights: &mut Weights, block: &str, modules: &[&str], [rows, columns]: [usize; 2]| {
        let modules: Vec<_> =
            modules.iter().map(|module| (format!("{name}.layer.{block}.{module}"), rows)).collect();
        weights.linear(&modules, columns, false)
    };

    // T5 has the scale of its scores in the queries' weights.
    let mut mixers = vec![Mixer::SelfAttention(SelfAttention {
        norm: Some(norm(weights, 0)?),
        qkv: linear(weights, "0.SelfAttention", &["q", "k", "v"], [width, hidden])?,
        heads,
        head_norms: None,
        rope: None,
        window: if is_decoder { Window::causal(None) } else { Window::ALL },
        scale: 1.0,
        cap: None,
        keys: Keys::Own,
        gated: false,
        value_eps: None,
        output: linear(weights, "0.SelfAttention", &["o"], [hidden, width])?.into(),
    })];
    if is_decoder {
        mixers.push(Mixer::CrossAttention(CrossAttention {
            norm: norm(weights, 1)?,
            query: linear(weights, "1.EncDecAttention", &["q"], [width, hidden])?,
            key_value: linear(weights, "1.EncDecAttention", &["k", "v"], [width, hidden])?,
            heads,
            scale: 1.0,
            output: linear(weights, "1.EncDecAttention", &["o"], [hidden, width])?.into(),
        }));
    }
    let block = format!("{}.DenseReluDense", mixers.len());
    let ups: &[&str] = if spec.activation == Activation::Relu { &["wi"] } else { &["wi_0", "wi_1"] };
    let feed_forward = Dense {
        norm: Some(norm(weights, mixers.len())?),
        up: linear(weights, &block, ups, [intermediate, hidden])?,
        activation: spec.activation,
        down: linear(weights, &block, &["wo"], [hidden, intermediate])?.into(),
    };
    Ok(Layer::new(name, mixers, FeedForward::Dense(feed_forward)))
}

#[derive(Clone)]
pub(crate) struct T5 {
    device: Device,
    spec: T5Spec,
    embedding: Embedding,
    encoder: Side,
    decoder: Side,
    head: Linear,
}

impl T5 {
    pub async fn load(spec: T5Spec, weights: &mut Weights<'_>) -> Result<Self> {
        let (embedding, head) = weights
            .embedding_and_head("shared", "lm_head", [spec.vocabulary, spec.hidden], spec.tied)
            .await?;
        let encoder = Side::load(&spec, weights, false)?;
        let decoder = Side::load(&spec, weights, true)?;
        weights.count_spare(2.0 * spec.vocabulary as f64 * spec.hidden as f64);
        // Copies of `shared`, and a bias that early checkpoints carry and transformers never uses.
        weights.ignore(|name| {
            name.ends_with("coder.embed_tokens.weight")
                || name.ends_with("EncDecAttention.relative_attention_bias.weight")
        });
        Ok(Self { device: weights.device().clone(), spec, embedding, encoder, decoder, head })
    }
}

impl Network for T5 {
    fn forward(&self, batch: &Batch, cache: Option<&Cache>, probe: &mut Probe) -> Result<Tensor> {
        let side = if cache.is_some() { &self.decoder } else { &self.encoder };
        let positions = Positions { bias: Some(side.bias.within(batch.longest())?), ..Positions::default() };
        let x = match &batch.input {
            Input::Ids(ids) => self.embedding.forward(ids, batch.activations)?,
            Input::Embeddings(x) => x.to(batch.activations)?.contiguous()?,
        };
        side.stack.forward(x, None, Pass::new(batch, positions, cache, probe))
    }

    fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        let logits =
            self.head.forward_normed(hidden, self.stack().norm.as_ref(), Fusion::default(), DType::F32)?;
        if self.spec.scale_output { logits.mul((self.spec.hidden as f64).powf(-0.5)) } else { Ok(logits) }
    }

    fn vocabulary(&self) -> usize {
        self.head.rows()
    }

    fn stack(&self) -> &Stack {
        &self.decoder.stack
    }

    fn encoder(&self) -> Option<&Stack> {
        Some(&self.encoder.stack)
    }

    fn open(&self, prompt: &[u32]) -> Opening {
        Opening { source: prompt.to_vec(), text: vec![self.spec.decoder_start] }
    }

    fn encode(
        &self,
        source: &[u32],
        (cache, sequence): (&mut Cache, SequenceId),
        activations: DType,
        probe: &mut Probe,
    ) -> Result<()> {
        let ids = Input::Ids(self.device.indices(source, &[source.len()])?);
        let encoded = self.forward(&Batch::of_texts(ids, &[source.len()], activations)?, None, probe)?;
        self.stack().remember(&encoded, &self.encoder.stack, cache, sequence)
    }

    fn adapted(&self, change: Change) -> Result<Arc<dyn Network>> {
        let mut copy = self.clone();
        change(Part::Embedding(&mut copy.embedding.table))?;
        change(Part::Head(&mut copy.head))?;
        let layers = copy.encoder.stack.layers.iter_mut().chain(&mut copy.decoder.stack.layers);
        for linear in layers.flat_map(Layer::linears) {
            change(Part::Layer(linear))?;
        }
        Ok(Arc::new(copy))
    }

    #[cfg(not(target_arch = "wasm32"))]
    fn numbers(&self) -> Vec<f32> {
        let T5Spec { head_dim, max_distance, eps, activation, scale_output, .. } = self.spec;
        vec![head_dim as f32, max_distance as f32, eps as f32, activation.number(), scale_output.into()]
    }
}
