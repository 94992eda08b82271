//! Small pieces of work that between them launch every kernel, for [`check_kernels`](super::check_kernels).

use crate::base::{DType, Result};
use crate::device::Device;
use crate::models::{Compress, Config, STEPS, compressed_layer, rehearse_config};
use crate::ops::{AttentionOptions, Gelu};
use crate::optim::Optimizer;
use crate::tensor::Tensor;

/// Launches it all on a recorder. With `thorough` there are wide heads too, which software takes minutes to compile.
pub(super) async fn everything(recorder: &Device, thorough: bool) -> Result<()> {
    for &head in if thorough { &[64, 128, 256][..] } else { &[64] } {
        model(recorder, head).await?;
    }
    other_layers(recorder).await?;
    compressed(recorder, Compress::Lossless)?;
    compressed(recorder, Compress::Q4)?;
    if thorough {
        compressed(recorder, Compress::Q8)?;
    }
    let x = recorder.normal(&[6, 72], 0.0, 1.0, 1)?;
    x.sort(-1, false)?;
    x.to(DType::F16)?.cumsum(0)?;
    training(recorder)
}

/// Off the edges of every tile.
pub(super) fn product(recorder: &Device, rows: usize) -> Result<Tensor> {
    let x = recorder.with_dtype(DType::F32).uniform(&[rows, 1048], -1.0, 1.0, 1)?;
    x.linear(&recorder.uniform(&[132, 1048], -1.0, 1.0, 2)?, None)
}

/// A lookup, a matmul and a matvec.
fn compressed(recorder: &Device, compress: Compress) -> Result<()> {
    let layer = compressed_layer(recorder, compress, [132, 320])?;
    for ids in [&[3; 24][..], &[1]] {
        let x = layer.weight.look_up(&recorder.indices(ids, &[ids.len()])?, DType::F32)?;
        layer.forward(&x, Default::default())?;
    }
    Ok(())
}

/// One layer of a decoder, with a norm on each head.
async fn model(recorder: &Device, head: usize) -> Result<()> {
    let values = serde_json::json!({
        "model_type": "qwen3", "vocab_size": 4096, "hidden_size": 128, "intermediate_size": 256, "head_dim": head,
        "num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": true,
    });
    rehearse_config(recorder, &config(values), &STEPS).await
}

/// A recurrent layer, and one with experts.
async fn other_layers(recorder: &Device) -> Result<()> {
    for family in ["qwen3_5_text", "qwen3_moe"] {
        let values = serde_json::json!({
            "model_type": family, "vocab_size": 4096, "hidden_size": 128, "intermediate_size": 256, "head_dim": 64,
            "num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": true,
            "linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 16,
            "linear_value_head_dim": 16, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32,
        });
        rehearse_config(recorder, &config(values), &STEPS[..2]).await?;
    }
    Ok(())
}

fn config(values: serde_json::Value) -> Config {
    Config { file: "the checks".into(), values: Default::default() }.with_defaults(values)
}

/// A step through a lookup, a convolution, a norm and attention.
fn training(recorder: &Device) -> Result<()> {
    let table = recorder.uniform(&[16, 32], -1.0, 1.0, 2)?.with_grad()?;
    let filter = recorder.uniform(&[2, 2, 1, 3], -0.5, 0.5, 3)?.with_grad()?;
    let ids: Vec<_> = (0..40).map(|i| i * 7 % 16).collect();
    let ids = recorder.indices(&ids, &[40])?;
    // [1, 2 heads, 20 tokens, 32]
    let x = table.embedding(&ids)?.reshape(&[1, 2, 20, 32])?;
    let options = crate::ops::Conv2dOptions::default().padding([0, 1]);
    let x = x.conv2d(&filter, None, &options)?.gelu(Gelu::None)?.layer_norm(None, None, 1e-5)?;
    let x = x.scaled_dot_product_attention(&x, &x, None, &AttentionOptions::default().is_causal(true))?;
    let loss = x.reshape(&[40, 32])?.cross_entropy(&ids, None)?.add(x.softmax(-1)?.max(None)?)?;
    Optimizer::adamw(&[&table, &filter], &Default::default())?.step(&loss.backward()?)
}
