//! All that a family's config decides about a [`Transformer`](super::Transformer).

use super::Names;
use crate::layers::{Activation, Buckets, Keys};
use crate::models::rope::Rope;
use crate::models::weights::NormSpec;
use crate::ops::{DeltaHeads, Heads, Window};

#[derive(Clone, Debug)]
pub(crate) struct TransformerSpec {
    pub names: &'static Names,
    pub vocabulary: usize,
    pub hidden: usize,
    /// The most tokens that it was made for.
    pub context: usize,
    pub input: InputSpec,
    pub layers: Vec<LayerSpec>,
    pub ropes: Vec<Rope>,
    pub attention: AttentionSpec,
    pub activation: Activation,
    pub mlp_bias: bool,
    pub norm: NormSpec,
    pub placement: Placement,
    /// Multiplies each block's result before it joins the residual stream.
    pub residual_scale: Option<f64>,
    /// Whether each layer has a number that multiplies its result.
    pub layer_scalars: bool,
    /// Without one, it does not generate.
    pub head: Option<HeadSpec>,
}

/// How tokens become the first layer's input.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct InputSpec {
    /// Multiplies the table's rows. transformers rounds it to the weights' type first.
    pub table_scale: Option<f32>,
    /// Multiplies them too, and also the embeddings that a caller gives.
    pub scale: Option<f64>,
    /// The rows of a table of positions.
    pub positions: Option<usize>,
    /// The id of the padding token, if positions count from after it and pass over such tokens, as RoBERTa's do.
    pub padding: Option<u32>,
    /// The rows of a table of token types.
    pub types: Option<usize>,
    pub relative: Option<Buckets>,
    /// The width of each layer's own embedding of a token.
    pub per_layer: Option<usize>,
}

/// What all attention layers share. [`SelfAttention`](crate::layers::SelfAttention) explains the last three.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AttentionSpec {
    /// Multiplies the scores.
    pub scale: f64,
    pub qkv_bias: bool,
    pub output_bias: bool,
    /// Whether each head's query and key are normalised.
    pub qk_norm: bool,
    pub value_norm: bool,
    pub gated: bool,
    pub cap: Option<f64>,
}

/// Where a block's norms stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// On its input.
    Before,
    /// On its input, and on its result.
    Around,
    /// On the sum of its input and its result.
    After,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct HeadSpec {
    pub tied: bool,
    /// Whether a checkpoint may lack it, as that of an embedding model may.
    pub optional: bool,
    /// Divides the logits.
    pub divisor: Option<f64>,
    /// Holds the logits within this, through tanh.
    pub cap: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LayerSpec {
    pub mixer: MixerSpec,
    /// These four are for attention. `rope` is a place in [`TransformerSpec::ropes`].
    pub heads: Heads,
    pub window: Window,
    pub rope: Option<usize>,
    pub keys: Keys,
    /// The inner width of the feed-forward block, or of each expert.
    pub intermediate: usize,
    pub experts: Option<ExpertsSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MixerSpec {
    Attention,
    /// Attention with no projection for its values, which are its keys.
    AttentionToKeys,
    Convolution {
        taps: usize,
        bias: bool,
    },
    Delta {
        taps: usize,
        heads: DeltaHeads,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ExpertsSpec {
    pub count: usize,
    pub chosen: usize,
    pub renormalizes: bool,
}

impl TransformerSpec {
    /// Llama's kind, with so many layers like `layer`, and as yet no RoPE.
    pub fn new(sizes: [usize; 3], layer: LayerSpec, count: usize, activation: Activation, eps: f64) -> Self {
        let [vocabulary, hidden, context] = sizes;
        Self {
            names: &Names::LLAMA,
            vocabulary,
            hidden,
            context,
            input: InputSpec::default(),
            layers: vec![layer; count],
            ropes: Vec::new(),
            attention: AttentionSpec {
                scale: 1.0 / (layer.heads.head_dim as f64).sqrt(),
                ..AttentionSpec::default()
            },
            activation,
            mlp_bias: false,
            norm: NormSpec::rms(eps),
            placement: Placement::Before,
            residual_scale: None,
            layer_scalars: false,
            head: None,
        }
    }

    /// Gives both of attention's linear layers a bias, or neither.
    pub fn set_attention_bias(&mut self, bias: bool) {
        self.attention.qkv_bias = bias;
        self.attention.output_bias = bias;
    }

    /// See [`Network::numbers`](crate::models::Network::numbers). What a family does not use adds none.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn numbers(&self) -> Vec<f32> {
        let Self { attention, norm, input, layers, .. } = self;
        let head_dim = layers[0].heads.head_dim as f32;
        let mut numbers = vec![
            head_dim,
            attention.scale as f32,
            norm.eps as f32,
            self.activation.number() - 1.0,
            norm.shift,
        ];
        numbers.extend(input.table_scale);
        for layer in layers {
            numbers.push(layer.window.behind.map_or(0, |behind| behind + 1) as f32);
            numbers.extend(layer.rope.iter().flat_map(|&rope| self.ropes[rope].numbers()));
            numbers.extend(layer.experts.iter().flat_map(|own| [own.chosen as f32, own.renormalizes.into()]));
        }
        let HeadSpec { divisor, cap, .. } = self.head.unwrap_or_default();
        let others = [input.scale, attention.cap, self.residual_scale, divisor, cap].into_iter().zip(0_u8..);
        numbers.extend(others.filter_map(|(number, place)| Some([place.into(), number? as f32])).flatten());
        numbers
    }
}

impl LayerSpec {
    /// Attention to all earlier tokens without RoPE, and a plain feed-forward block.
    pub fn new(heads: Heads, intermediate: usize) -> Self {
        let window = Window::causal(None);
        Self {
            mixer: MixerSpec::Attention,
            heads,
            window,
            rope: None,
            keys: Keys::Own,
            intermediate,
            experts: None,
        }
    }
}
