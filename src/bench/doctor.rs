//! What a device is, how fast it is, and what fits on it.

use serde::Serialize;

use super::ceilings::read_speed;
use super::kernels::time_matmul;
use crate::backend::gpu::{AdapterInfo, Limits};
use crate::base::Result;
use crate::device::{Backend, Device, DeviceInfo, DeviceOptions, SelfTest};

/// What to paste into a bug report.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// brainfloat's version.
    pub version: &'static str,
    /// The operating system and the architecture.
    pub platform: String,
    /// What was chosen.
    pub device: DeviceInfo,
    /// Why it was.
    pub reason: String,
    /// Whether the GPU, or else the CPU, gave the known answers.
    pub self_test: SelfTest,
    /// The time to open the device and test it, shader compilation included.
    pub open_seconds: f64,
    /// Every adapter, best first. Empty if the CPU was asked for.
    pub adapters: Vec<AdapterInfo>,
    /// The limits in force on a GPU.
    pub limits: Option<Limits>,
    /// What can be forced with [`DeviceOptions::kernel`].
    pub kernels: Vec<&'static str>,
    /// How fast memory is read, in billions of bytes a second. It caps decoding.
    pub read_gb_per_s: f64,
    /// The speed of a 256×1024×1024 product.
    pub matmul_gflops: f64,
    /// The memory that the device can use. A browser does not tell its GPU's.
    pub memory_bytes: Option<u64>,
    /// The most weights that fit in two thirds of that, the rest being for the KV cache and the system.
    pub largest_model_parameters: Option<u64>,
}

/// Opens a device as `options` say, and examines it.
pub async fn doctor(options: &DeviceOptions) -> Result<Diagnosis> {
    let start = web_time::Instant::now();
    let device = Device::new(options).await?;
    let info = device.info();
    let open_seconds = start.elapsed().as_secs_f64();
    let adapters = if options.backend == Backend::Cpu { Vec::new() } else { Device::adapters().await };
    let reason = info.fallback.clone().unwrap_or_else(|| match options.backend {
        Backend::Cpu => "the CPU was asked for".to_owned(),
        Backend::Gpu => "a GPU was asked for, and the best adapter passed the self-test".to_owned(),
        Backend::Auto => "the best hardware adapter passed the self-test".to_owned(),
    });
    #[cfg(not(target_arch = "wasm32"))]
    let reason = match options.backend == Backend::Auto && adapters.iter().all(|a| a.kind == "software") {
        true => format!("{reason} If this machine has one: {}.", Device::how_to_get_a_gpu()),
        false => reason,
    };
    let read_gb_per_s = read_speed(&device).await?;
    let memory_bytes = device.memory_limit();
    Ok(Diagnosis {
        version: env!("CARGO_PKG_VERSION"),
        platform: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH).trim_ascii().to_owned(),
        self_test: device.self_test(),
        adapters,
        limits: device.limits().cloned(),
        kernels: device.kernels().to_vec(),
        matmul_gflops: time_matmul(&device, [256, 1024, 1024], false).await?.gflops,
        memory_bytes,
        largest_model_parameters: memory_bytes.map(|bytes| bytes / 3 * 2 / info.dtype.size() as u64),
        device: info,
        reason,
        open_seconds,
        read_gb_per_s,
    })
}
