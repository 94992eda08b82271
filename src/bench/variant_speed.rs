//! The speed of the variants that a model spends its time in, each at one typical size.

use serde::Serialize;

use super::time;
use crate::backend::gpu::Variant::{self, *};
use crate::base::{DType, Result};
use crate::device::Device;
use crate::ops::AttentionOptions;

/// The speed of a variant, before any tuning.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct VariantSpeed {
    /// What was timed.
    pub work: String,
    /// The time of one run.
    pub seconds: f64,
    /// Where arithmetic limits it, in billions of multiplies and adds a second.
    pub gflops: Option<f64>,
    /// Where memory does, in billions of bytes a second.
    pub gb_per_s: Option<f64>,
}

const HEADS: usize = 16;
const HEAD_DIM: usize = 64;

/// Times `variant`, which `device` is forced to use. A software adapter gets `small` sizes.
pub(super) async fn variant_speed(
    device: &Device,
    variant: Variant,
    small: bool,
) -> Result<Option<VariantSpeed>> {
    let scaled = |len: usize| if small { len / 4 } else { len };
    Ok(Some(match variant {
        MatmulRegisters | MatmulTiled | MatmulCooperative => {
            product(device, [256, 2048, 2048].map(scaled)).await?
        }
        MatvecRows | MatvecWorkgroup | MatvecSubgroup => {
            product(device, [1, scaled(2048), scaled(32_768)]).await?
        }
        AttentionTiled => attention(device, scaled(1024), scaled(1024)).await?,
        AttentionRows | AttentionWorkgroup | AttentionSubgroup => attention(device, 1, scaled(4096)).await?,
        TopKWorkgroup => {
            let logits = device.with_dtype(DType::F32).normal(&[1, 131_072], 0.0, 4.0, 1)?;
            let seconds = time(device, &|| logits.top_k(50).map(|[values, _]| values)).await?;
            VariantSpeed { work: "the 50 largest of 131072".into(), seconds, gflops: None, gb_per_s: None }
        }
        _ => return Ok(None),
    }))
}

/// As in a model: f32 activations by a weight of the device's type.
async fn product(device: &Device, [m, k, n]: [usize; 3]) -> Result<VariantSpeed> {
    let x = device.with_dtype(DType::F32).uniform(&[m, k], -1.0, 1.0, 1)?;
    let weight = device.uniform(&[n, k], -1.0, 1.0, 2)?;
    let seconds = time(device, &|| x.linear(&weight, None)).await?;
    Ok(rated(format!("{m}×{k}×{n}"), seconds, m, k * n, device.dtype()))
}

async fn attention(device: &Device, queries: usize, keys: usize) -> Result<VariantSpeed> {
    let heads = |len, seed| device.uniform(&[1, HEADS, len, HEAD_DIM], -1.0, 1.0, seed);
    let [q, k, v] = [heads(queries, 1)?, heads(keys, 2)?, heads(keys, 3)?];
    let seconds =
        time(device, &|| q.scaled_dot_product_attention(&k, &v, None, &AttentionOptions::default())).await?;
    let work = format!("{queries} by {keys} tokens, {HEADS} heads of {HEAD_DIM}");
    Ok(rated(work, seconds, queries, k.numel() + v.numel(), device.dtype()))
}

/// Each of `rows` meets each of `values`. One row is limited by reading them.
fn rated(work: String, seconds: f64, rows: usize, values: usize, dtype: DType) -> VariantSpeed {
    let billions = values as f64 / seconds / 1e9;
    VariantSpeed {
        work,
        seconds,
        gflops: (rows > 1).then_some(2.0 * rows as f64 * billions),
        gb_per_s: (rows == 1).then_some(dtype.size() as f64 * billions),
    }
}
