//! Asks a checkpoint for the blocks of one layer.

use super::arrange::EXPERT_MODULES;
use super::{ExpertsSpec, LayerSpec, MixerSpec, Placement, TransformerSpec};
use crate::base::Result;
use crate::layers::{
    Activation, DeltaRule, Dense, FeedForward, HeadNorms, Joining, Keys, Layer, Linear, Mixer, Mixture, Norm,
    Output, PerLayerInput, Recurrent, SelfAttention,
};
use crate::models::weights::{NormSpec, Weights};
use crate::ops::{Convolution, DeltaHeads, Experts, Gelu, Heads};

/// The places of the two blocks in [`Names`](super::Names).
const MIXER: usize = 0;
const FEED_FORWARD: usize = 1;

pub(super) struct Blocks<'a, 'b> {
    pub spec: &'a TransformerSpec,
    pub weights: &'a mut Weights<'b>,
    /// The layer's name in the checkpoint, and its number.
    pub name: String,
    pub number: usize,
}

impl Blocks<'_, '_> {
    pub fn layer(mut self) -> Result<Layer> {
        let kind = self.spec.layers[self.number];
        let mixer = match kind.mixer {
            MixerSpec::Attention | MixerSpec::AttentionToKeys => Mixer::SelfAttention(self.attention(kind)?),
            MixerSpec::Convolution { taps, bias } => Mixer::Recurrent(self.short_convolution(taps, bias)?),
            MixerSpec::Delta { taps, heads } => Mixer::Recurrent(self.delta_rule(taps, heads)?),
        };
        let feed_forward = match kind.experts {
            Some(experts) => FeedForward::Mixture(self.mixture(experts, kind.intermediate)?),
            None => FeedForward::Dense(self.dense(kind.intermediate)?),
        };
        let per_layer_input =
            self.spec.input.per_layer.map(|width| self.per_layer_input(width)).transpose()?;
        let scalar = [self.module("layer_scalar", 1)];
        let scale = self.spec.layer_scalars.then(|| self.weights.vector(&scalar, 0.0)).transpose()?;
        Ok(Layer { per_layer_input, scale, ..Layer::new(self.name, vec![mixer], feed_forward) })
    }

    fn module(&self, module: &str, rows: usize) -> (String, usize) {
        (format!("{}.{module}", self.name), rows)
    }

    /// A linear layer of several parts, which have a module each or all share one.
    fn linear(&mut self, modules: &[&str], parts: &[usize], width: usize, bias: bool) -> Result<Linear> {
        let modules: Vec<_> = match modules {
            [only] => vec![self.module(only, parts.iter().sum())],
            _ => modules.iter().zip(parts).map(|(module, &rows)| self.module(module, rows)).collect(),
        };
        self.weights.linear(&modules, width, bias)
    }

    fn norm(&mut self, module: &str) -> Result<Norm> {
        self.weights.norm(&format!("{}.{module}", self.name), self.spec.hidden, self.spec.norm)
    }

    fn norm_before(&mut self, block: usize) -> Result<Option<Norm>> {
        let follows_norm = self.spec.names.input_norm.is_some() && (self.number, block) == (0, MIXER);
        let has_one = self.spec.placement != Placement::After && !follows_norm;
        has_one.then(|| self.norm(self.spec.names.norms_before[block])).transpose()
    }

    fn output(&mut self, block: usize, module: &str, width: usize, bias: bool) -> Result<Output> {
        let linear = self.linear(&[module], &[self.spec.hidden], width, bias)?;
        let norm = self.spec.names.norms_after[block];
        let joining = match self.spec.placement {
            Placement::Before => self.spec.residual_scale.map_or(Joining::Sum, Joining::Scaled),
            Placement::Around => Joining::NormedResult(self.norm(norm)?),
            Placement::After => Joining::NormedSum(self.norm(norm)?),
        };
        Ok(Output { linear, joining })
    }

    fn attention(&mut self, kind: LayerSpec) -> Result<SelfAttention> {
        let &TransformerSpec { names, hidden, attention, norm: NormSpec { eps, shift, .. }, .. } = self.spec;
        let norm = self.norm_before(MIXER)?;
        let borrows = matches!(kind.keys, Keys::Borrowed(_));
        let heads = Heads { kv_heads: if borrows { 0 } else { kind.heads.kv_heads }, ..kind.heads };
        let [width, kv_width] = [heads.heads, heads.kv_heads].map(|count| count * heads.head_dim);
        let parts = [width << u32::from(attention.gated), kv_width, kv_width];
        let count = if borrows { 1 } else { 3 - usize::from(kind.mixer == MixerSpec::AttentionToKeys) };
        let qkv = self.linear(names.qkv, &parts[..count], hidden, attention.qkv_bias)?;

        let mut head_norms = None;
        if attention.qk_norm {
            let weight_of = |module: &&str| self.module(&format!("{module}.weight"), heads.head_dim);
            let parts: Vec<_> = names.head_norms.iter().take(count).map(weight_of).collect();
            head_norms =
                Some(HeadNorms { weight: self.weights.vector(&parts, shift)?, parts: parts.into(), eps });
        }
        if borrows {
            // Checkpoints keep these, though nothing uses them.
            let unused =
                ["k_proj", "v_proj", "k_norm"].map(|module| format!("{}.self_attn.{module}.", self.name));
            self.weights.ignore(|name| unused.iter().any(|start| name.starts_with(start)));
        }
        Ok(SelfAttention {
            norm,
            qkv,
            heads,
            head_norms,
            rope: kind.rope,
            window: kind.window,
            scale: attention.scale,
            cap: attention.cap,
            keys: kind.keys,
            gated: attention.gated,
            value_eps: attention.value_norm.then_some(eps),
            output: self.output(MIXER, names.attention_output, width, attention.output_bias)?,
        })
    }

    fn short_convolution(&mut self, taps: usize, bias: bool) -> Result<Recurrent> {
        let channels = self.spec.hidden;
        let weight = self.weights.filter(&self.module("conv.conv.weight", channels), taps)?;
        let biases = [self.module("conv.conv.bias", channels)];
        let biases = bias.then(|| self.weights.vector(&biases, 0.0)).transpose()?;
        Ok(Recurrent {
            norm: self.norm_before(MIXER)?,
            input: self.linear(&["conv.in_proj"], &[3 * channels], channels, bias)?,
            convolution: Convolution { weight, bias: biases, channels, taps, gated: true },
            delta: None,
            output: self.output(MIXER, "conv.out_proj", channels, bias)?,
        })
    }

    fn delta_rule(&mut self, taps: usize, heads: DeltaHeads) -> Result<Recurrent> {
        let (channels, width) = (heads.width(), heads.heads * heads.value_dim);
        let modules = ["qkv", "z", "b", "a"].map(|part| format!("linear_attn.in_proj_{part}"));
        let parts = [channels, width, heads.heads, heads.heads];
        let weight = self.weights.filter(&self.module("linear_attn.conv1d.weight", channels), taps)?;
        let rates = ["linear_attn.A_log", "linear_attn.dt_bias"].map(|name| self.module(name, heads.heads));
        let norm = format!("{}.linear_attn.norm", self.name);
        let norm = self.weights.norm(&norm, heads.value_dim, NormSpec::rms(self.spec.norm.eps))?;
        Ok(Recurrent {
            norm: self.norm_before(MIXER)?,
            input: self.linear(&modules.each_ref().map(String::as_str), &parts, self.spec.hidden, false)?,
            convolution: Convolution { weight, bias: None, channels, taps, gated: false },
            delta: Some(DeltaRule { heads, rates: self.weights.vector(&rates, 0.0)?, norm }),
            output: self.output(MIXER, "linear_attn.out_proj", width, false)?,
        })
    }

    fn dense(&mut self, intermediate: usize) -> Result<Dense> {
        let &TransformerSpec { names, hidden, activation, mlp_bias, .. } = self.spec;
        let parts = &[intermediate; 2][..1 + usize::from(activation.is_gated())];
        Ok(Dense {
            norm: self.norm_before(FEED_FORWARD)?,
            up: self.linear(names.up, parts, hidden, mlp_bias)?,
            activation,
            down: self.output(FEED_FORWARD, names.down, intermediate, mlp_bias)?,
        })
    }

    fn mixture(&mut self, spec: ExpertsSpec, intermediate: usize) -> Result<Mixture> {
        let ExpertsSpec { count, chosen, renormalizes } = spec;
        let hidden = self.spec.hidden;
        let modules = |modules: &[&str], rows: usize| -> Vec<_> {
            let names = (0..count).flat_map(|expert| {
                modules.iter().map(move |module| format!("mlp.experts.{expert}.{module}"))
            });
            names.map(|name| self.module(&name, rows)).collect()
        };
        let (gate_and_up, down) = EXPERT_MODULES.split_at(2);
        let [up, down] = [modules(gate_and_up, intermediate), modules(down, hidden)];
        let up = self.weights.experts(&up, count, hidden)?;
        let down = self.weights.experts(&down, count, intermediate)?;
        Ok(Mixture {
            norm: self.norm(self.spec.names.norms_before[FEED_FORWARD])?,
            router: self.weights.plain_linear(self.module("mlp.gate", count), hidden, false)?,
            experts: Experts { count, up, down },
            chosen,
            renormalizes,
        })
    }

    fn per_layer_input(&mut self, width: usize) -> Result<PerLayerInput> {
        let hidden = self.spec.hidden;
        let gate = self.linear(&["per_layer_input_gate"], &[width], hidden, false)?;
        let linear = self.linear(&["per_layer_projection"], &[hidden], width, false)?;
        let joining = Joining::NormedResult(self.norm("post_per_layer_input_norm")?);
        let form = if let Activation::GatedGelu(form) = self.spec.activation { form } else { Gelu::Tanh };
        Ok(PerLayerInput { gate, form, output: Output { linear, joining } })
    }
}
