//! The one decoder that Llama, Mistral, Qwen and Gemma share. A family only fills in a [`DecoderSpec`].
//!
//! A decoded token costs a plain layer five dispatches: norm and QKV; RoPE, cache and attention; output and
//! residual; norm, gate, up and SwiGLU; down and residual. A long context adds one, to merge attention.

use std::sync::Arc;

use super::network::{Change, Network, Part};
use super::rope::Rope;
use super::size::Values;
use super::weights::Weights;
use crate::base::{DType, Result};
use crate::device::Device;
use crate::layers::{
    Activation, Batch, Cache, Embedding, FeedForward, HeadNorms, Input, Layer, Linear, Mixer, Output,
    Positions, Probe, RmsNorm, SelfAttention, Stack,
};
use crate::ops::{Heads, Window};
use crate::tensor::Tensor;

#[derive(Clone, Debug)]
pub(crate) struct DecoderSpec {
    pub vocabulary: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub heads: Heads,
    /// Multiplies attention's scores.
    pub scale: f64,
    /// Of every norm.
    pub eps: f64,
    pub layers: Vec<LayerSpec>,
    pub ropes: Vec<Rope>,
    pub activation: Activation,
    pub tied: bool,
    pub qkv_bias: bool,
    pub output_bias: bool,
    pub mlp_bias: bool,
    /// Whether each head's query and key are normalised.
    pub qk_norm: bool,
    /// Whether each block's result is normalised too, before it joins the residual.
    pub output_norms: bool,
    /// Added to every norm's weight.
    pub norm_shift: f32,
    pub embedding_scale: Option<f32>,
    /// The starts of the names of tensors that are for other inputs than text.
    pub unused: &'static [&'static str],
}

impl DecoderSpec {
    /// How many values [`Decoder::load`] asks for.
    pub(super) fn values(&self) -> Values {
        let Heads { heads, kv_heads, head_dim } = self.heads;
        let [vocabulary, hidden, intermediate, heads, kv_heads, head_dim, layers] =
            [self.vocabulary, self.hidden, self.intermediate, heads, kv_heads, head_dim, self.layers.len()]
                .map(|size| size as f64);
        let one_if = f64::from;
        let linear = |rows: f64, width: f64, bias: bool| rows * (width + one_if(bias));
        let layer = linear((heads + 2.0 * kv_heads) * head_dim, hidden, self.qkv_bias)
            + linear(hidden, heads * head_dim, self.output_bias)
            + linear(2.0 * intermediate, hidden, self.mlp_bias)
            + linear(hidden, intermediate, self.mlp_bias)
            + 2.0 * (hidden + hidden * one_if(self.output_norms) + head_dim * one_if(self.qk_norm));
        let table = vocabulary * hidden;
        let spare = table * one_if(self.tied);
        Values { needed: 2.0 * table - spare + layers * layer + hidden, spare }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct LayerSpec {
    pub window: Option<usize>,
    /// Into [`DecoderSpec::ropes`].
    pub rope: usize,
}

/// Where checkpoints keep the decoder and the output layer: alone, and in two kinds of multimodal file.
const PREFIXES: [(&str, &str); 3] = [
    ("model", "lm_head"),
    ("language_model.model", "language_model.lm_head"),
    ("model.language_model", "lm_head"),
];

/// The names of the decoder and of the output layer, in a checkpoint that `has` some tensors.
pub(super) fn prefixes(has: impl Fn(&str) -> bool) -> (&'static str, &'static str) {
    PREFIXES.into_iter().find(|(body, _)| has(&format!("{body}.norm.weight"))).unwrap_or(PREFIXES[0])
}

fn load_layer(spec: &DecoderSpec, kind: LayerSpec, weights: &mut Weights, name: String) -> Result<Layer> {
    let &DecoderSpec { hidden, intermediate, heads, eps, norm_shift, .. } = spec;
    let module = |module: &str, rows: usize| (format!("{name}.{module}"), rows);
    let mut norm = |place: &str| weights.norm(&format!("{name}.{place}_layernorm"), hidden, eps, norm_shift);
    let before_attention = norm("input")?;
    // Without output norms, the one that checkpoints call `post_attention` belongs to the feed-forward block.
    let before_feed_forward = norm(if spec.output_norms { "pre_feedforward" } else { "post_attention" })?;
    let after_attention = spec.output_norms.then(|| norm("post_attention")).transpose()?;
    let after_feed_forward = spec.output_norms.then(|| norm("post_feedforward")).transpose()?;

    let q_width = heads.heads * heads.head_dim;
    let kv_width = heads.kv_heads * heads.head_dim;
    let qkv = [
        module("self_attn.q_proj", q_width),
        module("self_attn.k_proj", kv_width),
        module("self_attn.v_proj", kv_width),
    ];
    let qkv = weights.linear(&qkv, hidden, spec.qkv_bias)?;
    let mut head_norms = None;
    if spec.qk_norm {
        let parts =
            ["self_attn.q_norm.weight", "self_attn.k_norm.weight"].map(|part| module(part, heads.head_dim));
        head_norms =
            Some(HeadNorms { weight: weights.vector(&parts, norm_shift)?, parts: parts.into(), eps });
    }
    let output = weights.linear(&[module("self_attn.o_proj", hidden)], q_width, spec.output_bias)?;
    let attention = SelfAttention {
        norm: before_attention,
        qkv,
        heads,
        head_norms,
        rope: kind.rope,
        window: Window::causal(kind.window),
        scale: spec.scale,
        output: Output { linear: output, norm: after_attention },
    };

    let gate_up = [module("mlp.gate_proj", intermediate), module("mlp.up_proj", intermediate)];
    let up = weights.linear(&gate_up, hidden, spec.mlp_bias)?;
    let down = weights.linear(&[module("mlp.down_proj", hidden)], intermediate, spec.mlp_bias)?;
    let feed_forward = FeedForward {
        norm: before_feed_forward,
        up,
        activation: spec.activation,
        down: Output { linear: down, norm: after_feed_forward },
    };
    Ok(Layer { name, mixers: vec![Mixer::SelfAttention(attention)], feed_forward })
}

#[derive(Clone)]
pub(crate) struct Decoder {
    device: Device,
    spec: DecoderSpec,
    embedding: Embedding,
    stack: Stack,
    head: Linear,
}

impl Decoder {
    pub async fn load(spec: DecoderSpec, weights: &mut Weights<'_>) -> Result<Self> {
        let (body, head) = prefixes(|name| weights.has(name));
        let table = format!("{body}.embed_tokens");
        let (embedding, head) =
            weights.embedding_and_head(&table, head, [spec.vocabulary, spec.hidden], spec.tied).await?;
        let mut layers = Vec::new();
        for (i, &kind) in spec.layers.iter().enumerate() {
            layers.push(load_layer(&spec, kind, weights, format!("{body}.layers.{i}"))?);
        }
        let norm = weights.norm(&format!("{body}.norm"), spec.hidden, spec.eps, spec.norm_shift)?;
        weights.ignore(|name| {
            name.ends_with("rotary_emb.inv_freq") || spec.unused.iter().any(|start| name.starts_with(start))
        });
        Ok(Self { device: weights.device().clone(), spec, embedding, stack: Stack { layers, norm }, head })
    }

    fn embed(&self, batch: &Batch) -> Result<Tensor> {
        let x = match &batch.input {
            Input::Ids(ids) => self.embedding.forward(ids, batch.activations)?,
            Input::Embeddings(x) => return x.to(batch.activations)?.contiguous(),
        };
        match self.spec.embedding_scale {
            // transformers rounds the scale to the weights' type first.
            Some(scale) => x.mul(self.device.dtype().round(scale)),
            None => Ok(x),
        }
    }
}

impl Network for Decoder {
    fn forward(&self, batch: &Batch, cache: Option<&Cache>, probe: &mut Probe) -> Result<Tensor> {
        let tables = self.spec.ropes.iter().map(|rope| rope.table(&self.device, batch.positions()));
        let positions = Positions::Rotary(tables.collect::<Result<_>>()?);
        self.stack.forward(self.embed(batch)?, batch, &positions, cache, probe)
    }

    fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        self.head.forward_as(hidden, self.stack.norm.fused(), DType::F32)
    }

    fn vocabulary(&self) -> usize {
        self.head.rows()
    }

    fn decoder(&self) -> &Stack {
        &self.stack
    }

    fn adapted(&self, change: Change) -> Result<Arc<dyn Network>> {
        let mut copy = self.clone();
        for linear in copy.stack.layers.iter_mut().flat_map(Layer::linears) {
            change(Part::Layer(linear))?;
        }
        change(Part::Embedding(&mut copy.embedding.table))?;
        change(Part::Head(&mut copy.head))?;
        let shift = self.spec.norm_shift;
        let mut norms = vec![&mut copy.stack.norm];
        for Layer { mixers, feed_forward, .. } in &mut copy.stack.layers {
            let [Mixer::SelfAttention(attention)] = &mut mixers[..] else { unreachable!("it was loaded so") };
            norms.extend([&mut attention.norm, &mut feed_forward.norm]);
            norms.extend(attention.output.norm.iter_mut().chain(&mut feed_forward.down.norm));
            if let Some(HeadNorms { parts, weight, .. }) = &mut attention.head_norms {
                change(Part::Norm { parts, shift, weight })?;
            }
        }
        for RmsNorm { name, weight, .. } in norms {
            change(Part::Norm { parts: &[(name.to_string(), self.spec.hidden)], shift, weight })?;
        }
        Ok(Arc::new(copy))
    }

    fn unused(&self) -> &'static [&'static str] {
        self.spec.unused
    }

    #[cfg(not(target_arch = "wasm32"))]
    fn numbers(&self) -> Vec<f32> {
        let DecoderSpec { heads, scale, eps, activation, norm_shift, embedding_scale, layers, ropes, .. } =
            &self.spec;
        let is_gelu = f32::from(*activation == Activation::GatedGelu);
        let mut numbers = vec![heads.head_dim as f32, *scale as f32, *eps as f32, is_gelu, *norm_shift];
        numbers.extend(embedding_scale);
        for layer in layers {
            numbers.push(layer.window.unwrap_or(0) as f32);
            numbers.extend(ropes[layer.rope].numbers());
        }
        numbers
    }
}
