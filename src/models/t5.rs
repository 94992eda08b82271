//! T5 and Flan-T5: an encoder reads the prompt, and a decoder writes the answer while attending to it.

use std::sync::Arc;

use serde_json::json;

use super::config::Config;
use super::network::{Change, Network, Part, Probe, Session};
use super::weights::Weights;
use crate::base::{DType, Result};
use crate::device::Device;
use crate::layers::{Activation, Linear, RmsNorm};
use crate::ops::{AttentionOptions, Fusion};
use crate::tensor::Tensor;

/// Queries that get their position bias at a time, which keeps memory linear in the prompt.
const QUERY_BLOCK: usize = 128;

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
            "gated-gelu" => (Activation::GatedGelu, "gelu_new"),
            "gated-silu" => (Activation::GatedSilu, "silu"),
            other => return Err(config.unsupported(format!("feed_forward_proj {other:?} is not supported"))),
        };
        config.expect("dense_act_fn", function)?;
        let (buckets, max_distance) =
            (config.size("relative_attention_num_buckets")?, config.size("relative_attention_max_distance")?);
        if buckets < 4 || max_distance <= buckets / 2 {
            return Err(
                config.invalid(format!("{buckets} buckets cannot cover a distance of {max_distance}"))
            );
        }
        let (encoder_layers, tied) = (config.size("num_layers")?, config.flag("tie_word_embeddings")?);
        Ok(Self {
            vocabulary: config.size("vocab_size")?,
            hidden: config.size("d_model")?,
            intermediate: config.size("d_ff")?,
            heads: config.size("num_heads")?,
            head_dim: config.size("d_kv")?,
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

    /// Which learnt bias a key gets, `offset` places after its query. Near keys have a bucket each, and far
    /// ones share buckets that widen geometrically.
    fn bucket(&self, offset: isize, causal: bool) -> u32 {
        let buckets = if causal { self.buckets } else { self.buckets / 2 };
        let distance = if causal { offset.min(0).unsigned_abs() } else { offset.unsigned_abs() };
        let exact = buckets / 2;
        let ratio =
            (distance as f32 / exact as f32).ln() / (self.max_distance as f64 / exact as f64).ln() as f32;
        let far = (exact + (ratio * (buckets - exact) as f32) as usize).min(buckets - 1);
        ((if distance < exact { distance } else { far }) + if !causal && offset > 0 { buckets } else { 0 })
            as u32
    }
}

#[derive(Clone)]
struct Attention {
    norm: RmsNorm,
    query: Linear,
    key_value: Linear,
    output: Linear,
}

#[derive(Clone)]
struct Block {
    name: String,
    own: Attention,
    /// In the decoder, over the encoder's result.
    cross: Option<Attention>,
    mlp_norm: RmsNorm,
    up: Linear,
    down: Linear,
}

/// The encoder or the decoder.
#[derive(Clone)]
struct Stack {
    blocks: Vec<Block>,
    /// [buckets, heads], shared by all blocks.
    position_bias: Linear,
    norm: RmsNorm,
    causal: bool,
}

impl Stack {
    fn load(spec: &T5Spec, weights: &mut Weights, causal: bool) -> Result<Self> {
        let &T5Spec { hidden, intermediate, eps, .. } = spec;
        let (stack, width) = (if causal { "decoder" } else { "encoder" }, spec.heads * spec.head_dim);
        let attention = |weights: &mut Weights, layer: String, kind: &str| {
            let part = |module: &str, rows| (format!("{layer}.{kind}.{module}"), rows);
            Result::<_>::Ok(Attention {
                norm: weights.norm(&format!("{layer}.layer_norm"), hidden, eps, 0.0)?,
                query: weights.linear(&[part("q", width)], hidden, false)?,
                key_value: weights.linear(&[part("k", width), part("v", width)], hidden, false)?,
                output: weights.linear(&[part("o", hidden)], width, false)?,
            })
        };
        let block = |i: usize| {
            let name = format!("{stack}.block.{i}");
            let mlp = format!("{name}.layer.{}", 1 + usize::from(causal));
            let part = |module: &&str| (format!("{mlp}.DenseReluDense.{module}"), intermediate);
            let ups: &[&str] = if spec.activation == Activation::Relu { &["wi"] } else { &["wi_0", "wi_1"] };
            Ok(Block {
                own: attention(weights, format!("{name}.layer.0"), "SelfAttention")?,
                cross: causal
                    .then(|| attention(weights, format!("{name}.layer.1"), "EncDecAttention"))
                    .transpose()?,
                mlp_norm: weights.norm(&format!("{mlp}.layer_norm"), hidden, eps, 0.0)?,
                up: weights.linear(&ups.iter().map(part).collect::<Vec<_>>(), hidden, false)?,
                down: weights.linear(&[(part(&"wo").0, hidden)], intermediate, false)?,
                name,
            })
        };
        let blocks = (0..spec.layers[usize::from(causal)]).map(block).collect::<Result<_>>()?;
        let bias = (format!("{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"), spec.buckets);
        let position_bias = weights.linear(&[bias], spec.heads, false)?;
        Ok(Self {
            blocks,
            position_bias,
            norm: weights.norm(&format!("{stack}.final_layer_norm"), hidden, eps, 0.0)?,
            causal,
        })
    }
}

#[derive(Clone)]
pub(crate) struct T5 {
    device: Device,
    spec: T5Spec,
    embedding: Linear,
    encoder: Stack,
    decoder: Stack,
    head: Linear,
}

/// For one block, the stacked keys and values [tokens, 2 · heads · head_dim] that it attends to.
#[derive(Default)]
struct Memory {
    own: Option<Tensor>,
    cross: Option<Tensor>,
}

impl T5 {
    pub async fn load(spec: T5Spec, weights: &mut Weights<'_>) -> Result<Arc<Self>> {
        let (embedding, head) = weights
            .embedding_and_head("shared", "lm_head", [spec.vocabulary, spec.hidden], spec.tied)
            .await?;
        let (encoder, decoder) = (Stack::load(&spec, weights, false)?, Stack::load(&spec, weights, true)?);
        // Copies of `shared`, and a bias that early checkpoints carry and transformers never uses.
        weights.ignore(|name| {
            name.ends_with("coder.embed_tokens.weight")
                || name.ends_with("EncDecAttention.relative_attention_bias.weight")
        });
        Ok(Arc::new(Self { device: weights.device().clone(), spec, embedding, encoder, decoder, head }))
    }

    /// Runs `x` through `stack`, after the tokens that `memories` hold.
    fn run(
        &self,
        stack: &Stack,
        mut x: Tensor,
        memories: &mut [Memory],
        probe: &mut Probe,
    ) -> Result<Tensor> {
        let (tokens, before) = (x.shape()[0], memories[0].own.as_ref().map_or(0, |own| own.shape()[0]));
        let bias = self.bias_by_offset(stack, before + tokens)?;
        for (block, memory) in stack.blocks.iter().zip(memories) {
            let new = block.own.key_value.forward_as(&x, block.own.norm.fused(), self.device.dtype())?;
            let all = memory.own.as_ref().map_or(Ok(new.clone()), |old| old.cat(&[&new], 0))?;
            let own = memory.own.insert(all);
            x = self.attend(&block.own, &x, own, Some(&bias))?;
            probe.see(&block.name, &[&new, &x])?;
            if let Some((cross, prompt)) = block.cross.as_ref().zip(memory.cross.as_ref()) {
                x = self.attend(cross, &x, prompt, None)?;
            }
            let inner = self.spec.activation.forward(&x, &block.mlp_norm, &block.up)?;
            let y = block.down.forward(&inner, Fusion::adding(&x))?;
            probe.see(&block.name, &[&x, &inner, &y])?;
            x = y;
        }
        Ok(x)
    }

    /// The f32 bias [2 · len − 1, heads] of each offset from 1 − len on. A causal stack hides later keys.
    fn bias_by_offset(&self, stack: &Stack, len: usize) -> Result<Tensor> {
        let reach = len as isize - 1;
        let buckets: Vec<_> = (-reach..=reach).map(|offset| self.spec.bucket(offset, stack.causal)).collect();
        let bias =
            stack.position_bias.look_up(&self.device.indices(&buckets, &[buckets.len()])?, DType::F32)?;
        if !stack.causal {
            return Ok(bias);
        }
        let hidden = bias.device().full(&[len - 1, self.spec.heads], f64::NEG_INFINITY)?;
        bias.narrow(0, 0, len).cat(&[&hidden], 0)
    }

    /// `x` plus its attention over `key_value`. With a `bias`, the rows of `x` are the last of those keys.
    fn attend(
        &self,
        layer: &Attention,
        x: &Tensor,
        key_value: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (&T5Spec { heads, head_dim, .. }, tokens, keys) =
            (&self.spec, x.shape()[0], key_value.shape()[0]);
        let queries = layer
            .query
            .forward(x, layer.norm.fused())?
            .reshape(&[tokens, heads, head_dim])?
            .transpose(0, 1)?;
        let both = key_value.reshape(&[keys, 2 * heads, head_dim])?.transpose(0, 1)?;
        let block = |first: usize| {
            let count = QUERY_BLOCK.min(tokens - first);
            // Key j of query i is at offset j − i, where i counts from the first key.
            let rows =
                (first..first + count).flat_map(|i| (0..keys).map(move |j| (j + tokens - 1 - i) as u32));
            let mask = bias.map(|bias| {
                bias.embedding(&self.device.indices(&rows.collect::<Vec<_>>(), &[count, keys])?)?
                    .permute(&[2, 0, 1])
            });
            let (k, v, unscaled) = (
                both.narrow(0, 0, heads),
                both.narrow(0, heads, heads),
                AttentionOptions::default().scale(1.0),
            );
            queries.narrow(1, first, count).scaled_dot_product_attention(
                &k,
                &v,
                mask.transpose()?.as_ref(),
                &unscaled,
            )
        };
        let attended =
            Tensor::join(&(0..tokens).step_by(QUERY_BLOCK).map(block).collect::<Result<Vec<_>>>()?, 1)?;
        layer.output.forward(&attended.transpose(0, 1)?.flatten(1)?.to(x.dtype())?, Fusion::adding(x))
    }
}

impl Network for Arc<T5> {
    fn start(&self, _: usize, activations: DType) -> Result<Box<dyn Session>> {
        let memories = self.decoder.blocks.iter().map(|_| Memory::default()).collect();
        Ok(Box::new(T5Session { model: self.clone(), activations, memories }))
    }

    fn layers(&self) -> usize {
        self.decoder.blocks.len()
    }

    fn vocabulary(&self) -> usize {
        self.head.rows()
    }

    fn adapted(&self, change: Change) -> Result<Arc<dyn Network>> {
        let mut copy = T5::clone(self);
        change(Part::Embedding(&mut copy.embedding))?;
        change(Part::Head(&mut copy.head))?;
        for block in copy.encoder.blocks.iter_mut().chain(&mut copy.decoder.blocks) {
            for Attention { query, key_value, output, .. } in
                [&mut block.own].into_iter().chain(&mut block.cross)
            {
                [query, key_value, output].into_iter().map(Part::Layer).try_for_each(&mut *change)?;
            }
            change(Part::Layer(&mut block.up))?;
            change(Part::Layer(&mut block.down))?;
        }
        Ok(Arc::new(Arc::new(copy)))
    }

    fn decoder_start(&self) -> Option<u32> {
        Some(self.spec.decoder_start)
    }
}

struct T5Session {
    model: Arc<T5>,
    activations: DType,
    memories: Vec<Memory>,
}

impl Session for T5Session {
    fn encode(&mut self, prompt: &[u32], probe: &mut Probe) -> Result<()> {
        let T5 { device, embedding, encoder, decoder, .. } = &*self.model;
        let mut memories: Vec<_> = encoder.blocks.iter().map(|_| Memory::default()).collect();
        let x = embedding.look_up(&device.indices(prompt, &[prompt.len()])?, self.activations)?;
        let encoded = self.model.run(encoder, x, &mut memories, probe)?;
        for (cross, memory) in
            decoder.blocks.iter().filter_map(|block| block.cross.as_ref()).zip(&mut self.memories)
        {
            *memory = Memory {
                own: None,
                cross: Some(cross.key_value.forward_as(&encoded, encoder.norm.fused(), device.dtype())?),
            };
        }
        Ok(())
    }

    fn feed(&mut self, ids: &Tensor, probe: &mut Probe) -> Result<Tensor> {
        let x = self.model.embedding.look_up(ids, self.activations)?;
        self.model.run(&self.model.decoder, x, &mut self.memories, probe)
    }

    fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        let T5 { spec, decoder, head, .. } = &*self.model;
        let logits = head.forward_as(hidden, decoder.norm.fused(), DType::F32)?;
        if spec.scale_output { logits.mul((spec.hidden as f64).powf(-0.5)) } else { Ok(logits) }
    }

    fn rewind(&mut self, _: usize) -> usize {
        self.memories.fill_with(Memory::default);
        0
    }

    fn cache_bytes(&self) -> u64 {
        let tensors = self.memories.iter().flat_map(|memory| memory.own.iter().chain(&memory.cross));
        tensors.map(|tensor| (tensor.numel() * tensor.dtype().size()) as u64).sum()
    }
}

#[test]
fn buckets_match_transformers() {
    let sizes = json!({ "vocab_size": 1, "d_model": 1, "d_ff": 1, "num_heads": 1, "num_layers": 1 });
    let spec = T5Spec::read(&Config { file: String::new(), values: Default::default() }.with_defaults(sizes))
        .unwrap();
    assert_eq!([0, 1, 8, -1, -8].map(|offset| spec.bucket(offset, false)), [0, 17, 24, 1, 8]);
}
