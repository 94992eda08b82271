//! The one decoder that Llama, Mistral, Qwen and Gemma share. A family only fills in a [`DecoderSpec`].
//!
//! A decoded token costs a plain layer five dispatches: norm and QKV; RoPE, cache and attention; output and
//! residual; norm, gate, up and SwiGLU; down and residual. A long context adds one, to merge attention.

mod loss;
mod session;

use std::sync::Arc;

pub(crate) use loss::Texts;

use super::network::{Change, Network, Part, Probe, Session};
use super::rope::Rope;
use super::weights::Weights;
use crate::base::{DType, Result};
use crate::device::Device;
use crate::layers::{Activation, Linear, RmsNorm};
use crate::ops::{Fusion, Heads};
use crate::tensor::Tensor;

#[derive(Clone, Debug)]
pub(crate) struct DecoderSpec {
    pub vocabulary: usize,
    pub hidden: usize,
    pub intermediate: usize,
    /// Without a window; each layer has its own.
    pub heads: Heads,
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

#[derive(Clone)]
struct Layer {
    name: String,
    attention_norm: RmsNorm,
    qkv: Linear,
    qk_norms: Option<Tensor>,
    output: Linear,
    mlp_norm: RmsNorm,
    gate_up: Linear,
    down: Linear,
    output_norms: [Option<RmsNorm>; 2],
    activation: Activation,
}

fn qk_norm_parts(layer: &str, head_dim: usize) -> [(String, usize); 2] {
    ["q", "k"].map(|x| (format!("{layer}.self_attn.{x}_norm.weight"), head_dim))
}

impl Layer {
    fn load(spec: &DecoderSpec, weights: &mut Weights, name: String) -> Result<Self> {
        let &DecoderSpec { hidden, intermediate, heads, norm_shift, .. } = spec;
        let (q_width, kv_width) = (heads.heads * heads.head_dim, heads.kv_heads * heads.head_dim);
        let part = |module: &str, rows: usize| (format!("{name}.{module}"), rows);
        let mut norm =
            |module: &str| weights.norm(&format!("{name}.{module}_layernorm"), hidden, heads.eps, norm_shift);
        let attention_norm = norm("input")?;
        let (mlp_norm, output_norms) = match spec.output_norms {
            true => {
                (norm("pre_feedforward")?, [Some(norm("post_attention")?), Some(norm("post_feedforward")?)])
            }
            false => (norm("post_attention")?, [None, None]),
        };
        let qkv = [("q", q_width), ("k", kv_width), ("v", kv_width)]
            .map(|(x, rows)| part(&format!("self_attn.{x}_proj"), rows));
        let qk_norms = qk_norm_parts(&name, heads.head_dim);
        let gate_up = ["mlp.gate_proj", "mlp.up_proj"].map(|module| part(module, intermediate));
        Ok(Self {
            qkv: weights.linear(&qkv, hidden, spec.qkv_bias)?,
            qk_norms: spec.qk_norm.then(|| weights.vector(&qk_norms, norm_shift)).transpose()?,
            output: weights.linear(&[part("self_attn.o_proj", hidden)], q_width, spec.output_bias)?,
            gate_up: weights.linear(&gate_up, hidden, spec.mlp_bias)?,
            down: weights.linear(&[part("mlp.down_proj", hidden)], intermediate, spec.mlp_bias)?,
            activation: spec.activation,
            attention_norm,
            mlp_norm,
            output_norms,
            name,
        })
    }

    fn linears(&mut self) -> [&mut Linear; 4] {
        [&mut self.qkv, &mut self.output, &mut self.gate_up, &mut self.down]
    }

    /// `x` is [tokens, hidden]. `attend` turns the stacked queries, keys and values into attention's result.
    fn forward(
        &self,
        x: &Tensor,
        attend: impl FnOnce(&Tensor) -> Result<Tensor>,
        probe: &mut Probe,
    ) -> Result<Tensor> {
        let add_block =
            |x: &Tensor, y: &Tensor, linear: &Linear, norm: &Option<RmsNorm>, probe: &mut Probe| {
                let Some(norm) = norm else { return linear.forward(y, Fusion::adding(x)) };
                let y = linear.forward(y, Fusion::default())?;
                probe.see(&self.name, &[&y])?;
                x.add(norm.forward(&y)?)
            };
        let qkv = self.qkv.forward(x, self.attention_norm.fused())?;
        let attended = add_block(x, &attend(&qkv)?, &self.output, &self.output_norms[0], probe)?;
        let gated = self.activation.forward(&attended, &self.mlp_norm, &self.gate_up)?;
        let y = add_block(&attended, &gated, &self.down, &self.output_norms[1], probe)?;
        probe.see(&self.name, &[&qkv, &attended, &gated, &y]).map(|()| y)
    }
}

#[derive(Clone)]
pub(crate) struct Decoder {
    device: Device,
    spec: DecoderSpec,
    embedding: Linear,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Linear,
}

impl Decoder {
    pub async fn load(spec: DecoderSpec, weights: &mut Weights<'_>) -> Result<Arc<Self>> {
        let (body, head) = prefixes(|name| weights.has(name));
        let table = format!("{body}.embed_tokens");
        let (embedding, head) =
            weights.embedding_and_head(&table, head, [spec.vocabulary, spec.hidden], spec.tied).await?;
        let layers =
            (0..spec.layers.len()).map(|i| Layer::load(&spec, weights, format!("{body}.layers.{i}")));
        let layers = layers.collect::<Result<_>>()?;
        let norm = weights.norm(&format!("{body}.norm"), spec.hidden, spec.heads.eps, spec.norm_shift)?;
        weights.ignore(|name| {
            name.ends_with("rotary_emb.inv_freq") || spec.unused.iter().any(|start| name.starts_with(start))
        });
        Ok(Arc::new(Self { device: weights.device().clone(), spec, embedding, layers, norm, head }))
    }

    /// The starts of the names of the checkpoint's tensors that are for other inputs than text.
    pub fn unused(&self) -> &'static [&'static str] {
        self.spec.unused
    }

    /// The numbers in the config that decide its results, and that no weight's shape shows. A checkpoint of
    /// training records their digest, so they and their order must never change.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn numbers(&self) -> Vec<f32> {
        let DecoderSpec { heads, activation, norm_shift, embedding_scale, layers, ropes, .. } = &self.spec;
        let is_gelu = f32::from(*activation == Activation::GatedGelu);
        let mut numbers =
            vec![heads.head_dim as f32, heads.scale as f32, heads.eps as f32, is_gelu, *norm_shift];
        numbers.extend(embedding_scale);
        for layer in layers {
            numbers.push(layer.window.unwrap_or(0) as f32);
            numbers.extend(ropes[layer.rope].numbers());
        }
        numbers
    }

    /// A copy that shares the weights, with `change` made to the linear layers of its layers.
    pub fn with_linears(&self, change: impl FnMut(&mut Linear) -> Result<()>) -> Result<Self> {
        let mut copy = self.clone();
        copy.layers.iter_mut().flat_map(Layer::linears).try_for_each(change)?;
        Ok(copy)
    }

    fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        self.head.forward_as(hidden, self.norm.fused(), DType::F32)
    }

    fn embed(&self, ids: &Tensor, activations: DType) -> Result<Tensor> {
        let x = self.embedding.look_up(ids, activations)?;
        // transformers rounds the scale to the weights' type first.
        self.spec.embedding_scale.map_or(Ok(x.clone()), |scale| x.mul(self.device.dtype().round(scale)))
    }
}

impl Network for Arc<Decoder> {
    fn start(&self, capacity: usize, activations: DType) -> Result<Box<dyn Session>> {
        Ok(Box::new(session::DecoderSession::new(self.clone(), capacity, activations)?))
    }

    fn layers(&self) -> usize {
        self.layers.len()
    }

    fn vocabulary(&self) -> usize {
        self.head.rows()
    }

    fn adapted(&self, change: Change) -> Result<Arc<dyn Network>> {
        let mut copy = self.with_linears(|linear| change(Part::Layer(linear)))?;
        change(Part::Embedding(&mut copy.embedding))?;
        change(Part::Head(&mut copy.head))?;
        let shift = self.spec.norm_shift;
        let mut norms = vec![&mut copy.norm];
        for layer in &mut copy.layers {
            norms.extend([&mut layer.attention_norm, &mut layer.mlp_norm]);
            norms.extend(layer.output_norms.iter_mut().flatten());
            if let Some(weight) = &mut layer.qk_norms {
                change(Part::Norm {
                    parts: &qk_norm_parts(&layer.name, self.spec.heads.head_dim),
                    shift,
                    weight,
                })?;
            }
        }
        for RmsNorm { name, weight, .. } in norms {
            change(Part::Norm { parts: &[(name.to_string(), self.spec.hidden)], shift, weight })?;
        }
        Ok(Arc::new(Arc::new(copy)))
    }

    fn decoder(&self) -> Option<&Decoder> {
        Some(self)
    }
}
