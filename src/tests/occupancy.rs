//! How the hardware variants share out a decoded token.

use super::*;
use crate::backend::gpu::{Shader, on_amd};
use crate::kernels::Launch;
use crate::models::{Config, rehearse_config};

/// The launches of some steps of a model, each as its tokens and the candidates of its draw.
pub(super) fn launches(sizes: &serde_json::Value, steps: &[(usize, usize)]) -> Vec<Launch> {
    let config = Config { file: "a test".into(), values: Default::default() }.with_defaults(sizes.clone());
    let cpu = open(&DeviceOptions::default().backend(Backend::Cpu));
    let (recorder, recording) = cpu.recorder_with(on_amd::cuts());
    block_on(rehearse_config(&recorder, &config, steps)).unwrap();
    recording().launches
}

/// Each shader of a sampled token with 256 keys, and its workgroups.
fn decoding(sizes: &serde_json::Value) -> Vec<(Shader, u64)> {
    let prompt = launches(sizes, &[(255, 1)]).len();
    launches(sizes, &[(255, 1), (1, 50)])[prompt..].iter().map(|launch| on_amd::plan(launch, true)).collect()
}

#[test]
fn a_decoded_token_fills_a_gpu_in_few_dispatches() {
    let smollm2_135m = serde_json::json!({
        "model_type": "llama", "vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536,
        "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": true,
    });
    let gemma3_1b = serde_json::json!({
        "model_type": "gemma3_text", "vocab_size": 262144, "hidden_size": 1152, "intermediate_size": 6912,
        "num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 256,
    });
    // Every submission ends with one more.
    assert!(decoding(&smollm2_135m).len() < 190, "{}", decoding(&smollm2_135m).len());
    for sizes in [smollm2_135m, gemma3_1b] {
        let token = decoding(&sizes);
        for file in ["attention_workgroup", "top_k_workgroup"] {
            let (_, groups) = token.iter().find(|(shader, _)| shader.file == file).unwrap();
            assert!(*groups >= 32, "{file} has {groups} workgroups in {sizes}");
        }
    }
}
