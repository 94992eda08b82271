//! The names of modules, in checkpoints and in adapters.

/// Before every name in PEFT's file.
pub(super) const PREFIX: &str = "base_model.model.";
/// After a module's name there, for its A and its B. An embedding's lie the other way round, and transposed.
pub(super) const LINEAR_FACTORS: [&str; 2] = [".lora_A.weight", ".lora_B.weight"];
pub(super) const EMBEDDING_FACTORS: [&str; 2] = [".lora_embedding_B", ".lora_embedding_A"];

/// The output layer.
pub(crate) const HEAD: &str = "lm_head";
/// Where transformers keeps the decoder of a multimodal model.
pub(super) const NESTED: &str = "model.language_model.";

/// The starts of names in GPT-2's and in multimodal checkpoints, and what transformers has made of them since.
const RENAMED: [(&str, &str); 10] = [
    ("h.", "transformer.h."),
    ("wte", "transformer.wte"),
    ("wpe", "transformer.wpe"),
    ("ln_f.", "transformer.ln_f."),
    ("language_model.model.", NESTED),
    ("language_model.lm_head", HEAD),
    ("vision_tower.vision_model.", "model.vision_tower."),
    ("model.vision_tower.vision_model.", "model.vision_tower."),
    ("vision_tower.", "model.vision_tower."),
    ("multi_modal_projector.", "model.multi_modal_projector."),
];

/// A module's or a tensor's name in transformers today, which is the one that PEFT looks for.
pub(crate) fn current(name: &str) -> String {
    let renamed = RENAMED.iter().find_map(|(old, new)| Some([new, name.strip_prefix(old)?].concat()));
    renamed.unwrap_or_else(|| name.to_owned())
}

/// The name in a multimodal model of a module that has this `name` where only the text part is loaded.
pub(super) fn nested(name: &str) -> Option<String> {
    let rest = name.strip_prefix("model.")?;
    ["layers.", "embed_tokens", "per_layer_"]
        .iter()
        .any(|start| rest.starts_with(start))
        .then(|| [NESTED, rest].concat())
}

/// Whether this current name is that of a decoder's embedding.
pub(crate) fn is_embedding(module: &str) -> bool {
    matches!(module, "model.embed_tokens" | "model.language_model.embed_tokens" | "transformer.wte")
}

/// Whether `target` names `module`, as in PEFT: by its whole name, or by the last parts of that.
pub(super) fn is_named(module: &str, target: &str) -> bool {
    let module = current(module);
    let names =
        |target: &str| module.strip_suffix(target).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    names(&current(target)) || nested(target).is_some_and(|target| names(&target))
}

/// A linear module that an adapter may target, by its name in the checkpoint.
#[derive(Clone)]
pub(crate) struct Module {
    pub name: String,
    pub rows: usize,
    pub width: usize,
}

impl Module {
    /// Whether `target` names it.
    pub fn is(&self, target: &str) -> bool {
        is_named(&self.name, target)
    }

    /// The last part of its name, such as `q_proj`.
    pub fn kind(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }
}
