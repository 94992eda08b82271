//! What a family's checkpoints call the parts of a [`Transformer`](super::Transformer).

/// Names that the families do not share. A layer's are within that layer, and the others within the body.
#[derive(Debug)]
pub(crate) struct Names {
    /// The ways in which checkpoints start the body's names, each with its name for the output layer.
    pub bodies: &'static [(&'static str, &'static str)],
    pub embedding: &'static str,
    pub positions: &'static str,
    pub types: &'static str,
    /// Of the embeddings' sum. With it, the first layer has no norm of its input.
    pub input_norm: Option<&'static str>,
    pub layers: &'static str,
    pub final_norm: Option<&'static str>,
    /// The norms on the input of the mixer and of the feed-forward block, and those after them.
    pub norms_before: [&'static str; 2],
    pub norms_after: [&'static str; 2],
    /// Three modules, or one that stacks them.
    pub qkv: &'static [&'static str],
    pub head_norms: [&'static str; 2],
    pub attention_output: &'static str,
    /// The gate and the up projection, or one module.
    pub up: &'static [&'static str],
    pub down: &'static str,
    /// Whether mlx-lm has these two by Llama's names instead, with the gate apart.
    pub mlx_renames_mlp: bool,
    /// Whether the layers' matrices are stored as [in, out].
    pub transposed: bool,
    /// The starts of the whole names of tensors that are for other inputs than text, or for other tasks.
    pub unused: &'static [&'static str],
}

impl Names {
    pub const LLAMA: Self = Self {
        // Alone, in two kinds of multimodal file, and in an embedding model's.
        bodies: &[
            ("model.", "lm_head"),
            ("language_model.model.", "language_model.lm_head"),
            ("model.language_model.", "lm_head"),
            ("", "lm_head"),
        ],
        embedding: "embed_tokens",
        positions: "",
        types: "",
        input_norm: None,
        layers: "layers",
        final_norm: Some("norm"),
        norms_before: ["input_layernorm", "post_attention_layernorm"],
        norms_after: ["", ""],
        qkv: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        head_norms: ["self_attn.q_norm", "self_attn.k_norm"],
        attention_output: "self_attn.o_proj",
        up: &["mlp.gate_proj", "mlp.up_proj"],
        down: "mlp.down_proj",
        mlx_renames_mlp: false,
        transposed: false,
        unused: &[],
    };

    /// The start of the body's names and the name of the output layer, in a checkpoint that `has` some tensors.
    pub fn body_and_head(&self, has: impl Fn(&str) -> bool) -> (&'static str, &'static str) {
        let norm = self.final_norm.or(self.input_norm).unwrap_or_default();
        let found = self.bodies.iter().find(|(body, _)| has(&format!("{body}{norm}.weight")));
        *found.unwrap_or(&self.bodies[0])
    }
}
