//! Brings the other forms in which checkpoints are published into the one that the loader reads. No data is read.

use super::{MixerSpec, Names, TransformerSpec};
use crate::models::matrices::PARTS;
use crate::sources::Checkpoint;

/// The modules of one expert.
pub(crate) const EXPERT_MODULES: [&str; 3] = ["gate_proj", "up_proj", "down_proj"];

impl TransformerSpec {
    pub fn arrange(&mut self, checkpoint: &mut Checkpoint) {
        // The first BERTs.
        for (old, new) in [("LayerNorm.gamma", "LayerNorm.weight"), ("LayerNorm.beta", "LayerNorm.bias")] {
            checkpoint.rename(|name| Some(format!("{}{new}", name.strip_suffix(old)?)));
        }
        let (body, _) = self.names.body_and_head(|name| checkpoint.get(name).is_some());
        let layers = format!("{body}{}.", self.names.layers);
        if self.names.mlx_renames_mlp
            && checkpoint.get(&format!("{layers}0.{}.weight", Names::LLAMA.down)).is_some()
        {
            self.names = &Names::LLAMA;
        }
        if self.names.transposed {
            checkpoint.transpose(|name| name.starts_with(&layers));
        }
        for (i, layer) in self.layers.iter().enumerate() {
            if let Some(experts) = layer.experts {
                unstack_experts(checkpoint, &format!("{layers}{i}.mlp"), experts.count);
            }
            // mlx-lm moves the taps to the middle axis, and in the same pass adds the shift to the norms' weights.
            let filter = checkpoint.get(&format!("{layers}{i}.linear_attn.conv1d.weight"));
            if matches!(layer.mixer, MixerSpec::Delta { .. })
                && filter.is_some_and(|found| found.0.shape.ends_with(&[1]))
            {
                self.norm.shift = 0.0;
            }
        }
    }

    /// Gives an arranged checkpoint's feed-forward blocks the names that mlx-lm knows.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn rename_for_mlx(&self, checkpoint: &mut Checkpoint) {
        if !self.names.mlx_renames_mlp {
            return;
        }
        let (body, _) = self.names.body_and_head(|name| checkpoint.get(name).is_some());
        for i in 0..self.layers.len() {
            let weight = |module: &&str| format!("{body}{}.{i}.{module}.weight", self.names.layers);
            checkpoint.unstack(&weight(&self.names.up[0]), || Names::LLAMA.up.iter().map(weight).collect());
            checkpoint.unstack(&weight(&self.names.down), || vec![weight(&Names::LLAMA.down)]);
        }
    }
}

/// mlx-lm stacks each of the experts' modules, and transformers can stack the gates with the up projections too.
fn unstack_experts(checkpoint: &mut Checkpoint, block: &str, count: usize) {
    let names = |modules: &[&str], part: &str| -> Vec<_> {
        let of_expert =
            |expert| modules.iter().map(move |module| format!("{block}.experts.{expert}.{module}.{part}"));
        (0..count).flat_map(of_expert).collect()
    };
    for module in EXPERT_MODULES {
        for part in PARTS {
            checkpoint.unstack(&format!("{block}.switch_mlp.{module}.{part}"), || names(&[module], part));
        }
    }
    let (gate_and_up, down) = EXPERT_MODULES.split_at(2);
    checkpoint.unstack(&format!("{block}.experts.gate_up_proj"), || names(gate_and_up, "weight"));
    checkpoint.unstack(&format!("{block}.experts.down_proj"), || names(down, "weight"));
}
