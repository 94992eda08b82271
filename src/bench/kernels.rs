//! The speed of single ops.

use serde::Serialize;

use super::{Ceilings, ceilings, time};
use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::ops::Gelu;
use crate::tensor::Tensor;

/// The speed of one matrix product.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MatmulSpeed {
    /// M, K and N.
    pub size: [usize; 3],
    /// The variant that ran.
    pub kernel: &'static str,
    /// On a GPU, the rows and columns of the result that a workgroup computes.
    pub tile: Option<[u16; 2]>,
    /// The time of one product.
    pub seconds: f64,
    /// 2·M·K·N over the time, in billions.
    pub gflops: f64,
    /// The three matrices' bytes over the time, in billions.
    pub gb_per_s: f64,
    /// On a device that tunes itself, `gflops` with the tile that a new user gets.
    pub untuned_gflops: Option<f64>,
}

/// Times `[m, k]` by `[k, n]` in the device's type. The right side lies as `[n, k]`, as a model's weights do.
/// A device that tunes itself finishes that first.
pub async fn matmul(device: &Device, size: [usize; 3]) -> Result<MatmulSpeed> {
    time_matmul(device, size, true).await
}

pub(super) async fn time_matmul(device: &Device, size: [usize; 3], tune: bool) -> Result<MatmulSpeed> {
    if size.contains(&0) {
        return Err(Error::argument("bench", "sizes from 1 on", format!("{size:?}")));
    }
    let [m, k, n] = size;
    let x = device.uniform(&[m, k], -1.0, 1.0, 1)?;
    let weight = device.uniform(&[n, k], -1.0, 1.0, 2)?;
    let mut untuned_seconds = None;
    if tune {
        untuned_seconds = device.untuned(time(device, &|| x.linear(&weight, None))).await?;
        device.tune().await?;
    }
    let seconds = time(device, &|| x.linear(&weight, None)).await?;
    let (kernel, tile) = device.counters().product;
    let [m, k, n] = size.map(|len| len as f64);
    let bytes = (m * k + k * n + m * n) * device.dtype().size() as f64;
    Ok(MatmulSpeed {
        size,
        kernel,
        tile,
        seconds,
        gflops: 2.0 * m * k * n / seconds / 1e9,
        gb_per_s: bytes / seconds / 1e9,
        untuned_gflops: untuned_seconds.map(|seconds| 2.0 * m * k * n / seconds / 1e9),
    })
}

/// The speed of one op in one type.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KernelSpeed {
    /// The op and its shape.
    pub name: String,
    /// The type of its inputs.
    pub dtype: DType,
    /// The time of one run.
    pub seconds: f64,
    /// The bytes of its inputs and its result over the time, in billions.
    pub gb_per_s: f64,
    /// That, over a plain copy's in the same type.
    pub share_of_copy: f64,
    /// For matrix products.
    pub gflops: Option<f64>,
    /// The least time that the device's [`Ceilings`] allow, over its time.
    pub share_of_ceiling: f64,
    /// Which ceiling that is.
    pub bound: Bound,
}

/// What limits a kernel. Only a matrix product's arithmetic is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Bound {
    /// Reading and writing.
    Memory,
    /// Multiplying and adding.
    Arithmetic,
}

/// The side of the square that elementwise ops and reductions run on: 16 million values.
const SIDE: usize = 4096;

type Op = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// Each op's name, and how many whole inputs it reads. The copy comes first.
const OPS: [(&str, usize, Op); 16] = [
    ("copy", 1, |x, _| x.copied("bench", x.dtype())),
    ("add", 2, |x, y| x.add(y)),
    ("mul by a row", 1, |x, y| x.mul(y.narrow(0, 0, 1))),
    ("mul by a column", 1, |x, y| x.mul(y.narrow(1, 0, 1))),
    ("relu", 1, |x, _| x.relu()),
    ("exp", 1, |x, _| x.exp()),
    ("silu", 1, |x, _| x.silu()),
    ("gelu", 1, |x, _| x.gelu(Gelu::None)),
    ("sum of all", 1, |x, _| x.sum(None)),
    ("sum of rows", 1, |x, _| x.sum(1)),
    ("sum of columns", 1, |x, _| x.sum(0)),
    ("sum of a middle axis", 1, |x, _| x.reshape(&[256, 256, 256])?.sum(1)),
    ("sum of rows of 4", 1, |x, _| x.reshape(&[-1, 4])?.sum(1)),
    ("sum of 4 columns", 1, |x, _| x.reshape(&[-1, 4])?.sum(0)),
    ("max of columns", 1, |x, _| x.max(0)),
    ("argmax of rows", 1, |x, _| x.argmax(1)),
];

const MATMULS: [[usize; 3]; 3] = [[1, SIDE, SIDE], [128, 2048, 2048], [512, 512, 512]];

/// Times elementwise ops, reductions and matrix products, in the device's type and then in f32.
pub async fn kernels(device: &Device) -> Result<Vec<KernelSpeed>> {
    kernels_against(device, &ceilings(device).await?, |_| ()).await
}

/// As [`kernels`], with ceilings that are already measured. `on_result` gets each result as it comes.
pub async fn kernels_against(
    device: &Device,
    ceilings: &Ceilings,
    mut on_result: impl FnMut(&KernelSpeed),
) -> Result<Vec<KernelSpeed>> {
    let mut dtypes = vec![device.dtype(), DType::F32];
    dtypes.dedup();
    let mut speeds = Vec::new();
    for dtype in dtypes {
        let device = device.with_dtype(dtype);
        let mut copy = None;
        let x = device.uniform(&[SIDE, SIDE], -1.0, 1.0, 1)?;
        let y = device.uniform(&[SIDE, SIDE], -1.0, 1.0, 2)?;
        let mut record = |name, seconds: f64, [read, written]: [usize; 2], gflops: Option<f64>| {
            let [read, written] = [read, written].map(|bytes| bytes as f64 / seconds / 1e9);
            let gb_per_s = read + written;
            // Each byte written goes with one read, at a copy's speed. The rest is a bare read.
            let memory = 2.0 * written / ceilings.copy_gb_per_s + (read - written) / ceilings.read_gb_per_s;
            let arithmetic = gflops.unwrap_or(0.0) / ceilings.gflops;
            let speed = KernelSpeed {
                name,
                dtype,
                seconds,
                gb_per_s,
                share_of_copy: gb_per_s / *copy.get_or_insert(gb_per_s),
                gflops,
                share_of_ceiling: memory.max(arithmetic),
                bound: if arithmetic > memory { Bound::Arithmetic } else { Bound::Memory },
            };
            on_result(&speed);
            speeds.push(speed);
        };
        for (name, inputs, op) in OPS {
            let written = op(&x, &y).map(|result| result.numel() * result.dtype().size())?;
            let seconds = time(&device, &|| op(&x, &y)).await?;
            record(name.to_owned(), seconds, [inputs * x.numel() * dtype.size(), written], None);
        }
        for size @ [m, k, n] in MATMULS {
            let speed = matmul(&device, size).await?;
            let bytes = [m * k + k * n, m * n].map(|len| len * dtype.size());
            record(format!("matmul {m}×{k}×{n}"), speed.seconds, bytes, Some(speed.gflops));
        }
    }
    device.empty_cache()?;
    Ok(speeds)
}
