//! The most that a device can do, whatever the kernel.

use serde::{Deserialize, Serialize};

use super::time;
use crate::base::{DType, Result};
use crate::device::Device;
use crate::kernels::{Call, PEAK_BLOCK, PEAK_CHAINS, PEAK_READS, Peak};
use crate::tensor::Tensor;

/// Larger than a GPU's caches, and within WebGPU's default limit.
const STREAM_BYTES: u64 = 128 << 20;

/// A device's own limits, as measured.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all(deserialize = "camelCase"))]
#[non_exhaustive]
pub struct Ceilings {
    /// The bytes that a copy reads and writes over its time, in billions.
    pub copy_gb_per_s: f64,
    /// The same for a bare read. It caps decoding.
    pub read_gb_per_s: f64,
    /// f32 multiplies and adds in registers, in billions a second. It caps prompts and training.
    pub gflops: f64,
    /// The time of an op on a few values, the host's part included.
    pub dispatch_seconds: f64,
}

impl Ceilings {
    /// The share of its ceiling that a kernel reaches which does `gflops` and reads `gb_per_s`: of whichever it
    /// is nearer to. Data that stays in a cache can take it past one.
    pub fn share(&self, gflops: f64, gb_per_s: f64) -> f64 {
        (gflops / self.gflops).max(gb_per_s / self.read_gb_per_s)
    }
}

/// Measures a device's memory, its arithmetic and the cost of a dispatch.
pub async fn ceilings(device: &Device) -> Result<Ceilings> {
    let small = device.zeros(&[4])?;
    let dispatch_seconds = time(device, &|| small.add(1)).await?;
    let read_gb_per_s = read_speed(device).await?;
    let x = stream(device, STREAM_BYTES)?;
    let copy_gb_per_s = 8.0 * x.numel() as f64 / time(device, &|| x.copied("bench", x.dtype())).await? / 1e9;

    // A million results fill the largest GPU. Slower devices get fewer, so that a run stays short.
    let mut len = 16 * PEAK_BLOCK;
    let turns = 256;
    let gflops = loop {
        let seconds = time(device, &|| peak(device, None, len, turns)).await?;
        if seconds > 0.005 || 16 * len as u64 > x.numel() as u64 || len >= 1 << 21 {
            break (2 * len * PEAK_CHAINS) as f64 * f64::from(turns) / seconds / 1e9;
        }
        len *= 16;
    };
    drop(x);
    device.empty_cache()?;
    Ok(Ceilings { copy_gb_per_s, read_gb_per_s, gflops, dispatch_seconds })
}

/// In billions of bytes a second.
pub(super) async fn read_speed(device: &Device) -> Result<f64> {
    // Server processors have caches of hundreds of megabytes.
    let large_caches = !device.is_gpu() && cfg!(not(target_arch = "wasm32"));
    let x = stream(device, if large_caches { 4 * STREAM_BYTES } else { STREAM_BYTES })?;
    let len = x.numel() / PEAK_READS;
    Ok(4.0 * (x.numel() + len) as f64 / time(device, &|| peak(device, Some(&x), len, 0)).await? / 1e9)
}

/// Words to read: `bytes` of them, or as many as the device has room for.
fn stream(device: &Device, bytes: u64) -> Result<Tensor> {
    let bytes =
        bytes.min(device.max_tensor_bytes()).min(device.memory_limit().map_or(bytes, |limit| limit / 4));
    let block = PEAK_BLOCK * PEAK_READS;
    device.with_dtype(DType::U32).ones(&[(bytes as usize / 4 / block).max(1) * block])
}

/// The kernel of that name, which reads `x` or else computes.
pub(crate) fn peak(device: &Device, x: Option<&Tensor>, len: usize, turns: u32) -> Result<Tensor> {
    let y = Tensor::empty("bench", device, &[len], x.map_or(DType::F32, Tensor::dtype))?;
    let p = Peak { len: len as u32, turns, factor: 0.5, term: 1.0 };
    Tensor::launch("bench", Call::Peak { p, x, y: &y })?;
    Ok(y)
}
