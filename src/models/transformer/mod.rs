//! The one network that every family but T5 shares, decoders and encoders alike. A family only fills in a
//! [`TransformerSpec`].
//!
//! A decoded token costs a plain layer five dispatches: norm and QKV; RoPE, cache and attention; output and
//! residual; norm, gate, up and SwiGLU; down and residual. A long context adds one, to merge attention.

mod arrange;
mod blocks;
mod front;
mod names;
mod spec;

use std::sync::Arc;

#[cfg(not(target_arch = "wasm32"))]
pub(super) use arrange::EXPERT_MODULES;
use blocks::Blocks;
use front::Front;
pub(super) use names::Names;
pub(super) use spec::{ExpertsSpec, HeadSpec, InputSpec, LayerSpec, MixerSpec, Placement, TransformerSpec};

use super::network::{Change, Network, Part};
use super::weights::Weights;
use crate::base::{DType, Result};
use crate::device::Device;
use crate::layers::{
    Batch, Cache, Embedding, HeadNorms, Layer, Linear, Mixer, Norm, Pass, Positions, Probe, SelfAttention,
    Stack,
};
use crate::ops::Fusion;
use crate::tensor::Tensor;

/// The ends of the names of buffers that older checkpoints hold, and that follow from the config.
pub(super) const BUFFERS: [&str; 4] =
    ["rotary_emb.inv_freq", "position_ids", ".attn.bias", ".attn.masked_bias"];

#[derive(Clone)]
pub(super) struct Transformer {
    device: Device,
    spec: Arc<TransformerSpec>,
    front: Front,
    stack: Stack,
    head: Option<Linear>,
}

impl Transformer {
    pub async fn load(spec: &TransformerSpec, weights: &mut Weights<'_>) -> Result<Self> {
        let &TransformerSpec { names, vocabulary, hidden, .. } = spec;
        let (body, head_name) = names.body_and_head(|name| weights.has(name));
        let table = format!("{body}{}", names.embedding);
        let is_there =
            |head: &HeadSpec| !head.optional || head.tied || weights.has(&format!("{head_name}.weight"));
        let (tokens, head) = match spec.head.filter(is_there) {
            Some(HeadSpec { tied, .. }) => {
                let (tokens, head) =
                    weights.embedding_and_head(&table, head_name, [vocabulary, hidden], tied).await?;
                (tokens, Some(head))
            }
            None => (Embedding { table: weights.linear(&[(table, vocabulary)], hidden, false)? }, None),
        };
        let front = Front::load(spec, weights, body, tokens)?;
        let mut layers = Vec::new();
        for number in 0..spec.layers.len() {
            layers.push(
                Blocks { spec, weights, name: format!("{body}{}.{number}", names.layers), number }.layer()?,
            );
        }
        let norm = names.final_norm.map(|norm| weights.norm(&format!("{body}{norm}"), hidden, spec.norm));
        let mut stack = Stack::new(layers, norm.transpose()?, hidden);
        stack.widest = stack.widest.max(spec.layers.len() * spec.input.per_layer.unwrap_or(0));
        stack.long_from = spec.ropes.iter().find_map(|rope| rope.long_from());
        weights.ignore(|name| {
            let is_unused = names.unused.iter().any(|start| name.starts_with(start));
            is_unused
                || BUFFERS.iter().any(|end| name.ends_with(end))
                || head.is_none() && name == "lm_head.weight"
        });
        Ok(Self { device: weights.device().clone(), spec: Arc::new(spec.clone()), front, stack, head })
    }
}

impl Network for Transformer {
    fn forward(&self, batch: &Batch, cache: Option<&Cache>, probe: &mut Probe) -> Result<Tensor> {
        let tables =
            self.spec.ropes.iter().map(|rope| rope.table(&self.device, batch)).collect::<Result<_>>()?;
        let bias = self.front.relative.as_ref().map(|bias| bias.within(batch.longest())).transpose()?;
        let x = self.front.embed(batch)?;
        let per_layer = self.front.embed_per_layer(batch, &x)?;
        self.stack.forward(x, per_layer.as_ref(), Pass::new(batch, Positions { tables, bias }, cache, probe))
    }

    fn generates(&self) -> bool {
        self.head.is_some()
    }

    fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        let (head, spec) =
            self.head.as_ref().zip(self.spec.head).expect("only a network that generates is asked");
        let mut logits =
            head.forward_normed(hidden, self.stack.norm.as_ref(), Fusion::default(), DType::F32)?;
        if let Some(divisor) = spec.divisor {
            logits = logits.div(divisor)?;
        }
        spec.cap.map_or(Ok(logits.clone()), |cap| logits.div(cap)?.tanh()?.mul(cap))
    }

    fn vocabulary(&self) -> usize {
        self.front.tokens.table.rows()
    }

    fn stack(&self) -> &Stack {
        &self.stack
    }

    fn adapted(&self, change: Change) -> Result<Arc<dyn Network>> {
        let mut copy = self.clone();
        let of_front = copy.front.per_layer.as_mut().map(|embedding| &mut embedding.projection);
        for linear in copy.stack.layers.iter_mut().flat_map(Layer::linears).chain(of_front) {
            change(Part::Layer(linear))?;
        }
        change(Part::Embedding(&mut copy.front.tokens.table))?;
        if let Some(head) = &mut copy.head {
            change(Part::Head(head))?;
        }
        let shift = self.spec.norm.shift;
        for mixer in copy.stack.layers.iter_mut().flat_map(|layer| &mut layer.mixers) {
            if let Mixer::SelfAttention(SelfAttention {
                head_norms: Some(HeadNorms { parts, weight, .. }),
                ..
            }) = mixer
            {
                change(Part::Norm { parts, shift, weight })?;
            }
        }
        let of_layers = copy.stack.layers.iter_mut().flat_map(Layer::norms);
        for Norm { name, weight, .. } in
            copy.stack.norm.iter_mut().chain(&mut copy.front.norm).chain(of_layers)
        {
            change(Part::Norm { parts: &[(name.to_string(), self.spec.hidden)], shift, weight })?;
        }
        Ok(Arc::new(copy))
    }

    fn unused(&self) -> &'static [&'static str] {
        self.spec.names.unused
    }

    #[cfg(not(target_arch = "wasm32"))]
    fn numbers(&self) -> Vec<f32> {
        self.spec.numbers()
    }
}
