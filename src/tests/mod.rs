//! Tests that need the crate's insides. Those that do not are in `tests/`.

#[cfg(target_os = "linux")]
mod assembly;
mod attention;
mod attention_grad;
mod checks;
mod coded;
#[cfg(target_os = "linux")]
mod compiled;
mod fallback;
mod fast_math;
mod faults;
mod fused;
mod networks;
mod occupancy;
mod picking;
#[cfg(target_os = "linux")]
mod radv;
mod regroup;
mod shaders;
mod tiles;
mod tuner;

use pollster::block_on;

use crate::base::threefry::{random_bits, unit_interval};
use crate::{Backend, DType, Device, DeviceOptions, Tensor};

fn gpu_options() -> DeviceOptions {
    DeviceOptions::default().backend(Backend::Gpu)
}

/// For an emulator, which has no GPU: the instruction set of the CPU that stands in for every device.
fn only_cpu() -> Option<String> {
    std::env::var("BRAINFLOAT_TEST_CPU").ok()
}

fn open(options: &DeviceOptions) -> Device {
    let on_cpu = only_cpu().map(|set| options.clone().backend(Backend::Cpu).kernel(set));
    let options = on_cpu.as_ref().unwrap_or(options);
    let device = block_on(Device::new(options)).unwrap();
    let info = device.info();
    assert!(info.fallback.is_none() && info.backend != "gl", "{info:?}");
    println!("on {} with {:?}", info.adapter, options.kernel);
    device
}

/// A GPU device for each variant whose name starts so, then the CPU with each instruction set.
fn variants(family: &str) -> Vec<Device> {
    if only_cpu().is_some() {
        return vec![open(&DeviceOptions::default())];
    }
    let each = |options: DeviceOptions, start: &str| {
        let names = open(&options)
            .kernels()
            .iter()
            .filter(|name| name.starts_with(start) && name.contains("_grad") == start.contains("_grad"))
            .copied()
            .collect::<Vec<_>>();
        assert!(!names.is_empty());
        names.into_iter().map(move |name| open(&options.clone().kernel(name.to_owned())))
    };
    each(gpu_options(), family).chain(each(DeviceOptions::default().backend(Backend::Cpu), "")).collect()
}

/// Seeded values in (−1, 1) that every float type holds exactly.
fn values(len: usize, seed: u32) -> Vec<f64> {
    let value = |i| {
        (f64::from(unit_interval(random_bits([seed, 0], 0, i)[0])) * 255.0).floor() / 128.0 - 127.0 / 128.0
    };
    (0..len as u32).map(value).collect()
}

fn upload(device: &Device, dtype: DType, values: &[f64], shape: &[usize]) -> Tensor {
    device
        .with_dtype(dtype)
        .tensor(&values.iter().map(|&value| value as f32).collect::<Vec<_>>(), shape)
        .unwrap()
}

/// Each value is the expected one, rounded to the tensor's type, after an error of at most `slack`.
#[track_caller]
fn assert_close(tensor: &Tensor, expected: &[f64], slack: f64, what: &str) {
    let got = block_on(tensor.to_vec()).unwrap();
    assert_eq!(got.len(), expected.len(), "{what}");
    for (i, (&got, &expected)) in got.iter().zip(expected).enumerate() {
        let [low, high] = [-slack, slack].map(|error| tensor.dtype().round((expected + error) as f32));
        assert!(
            low <= got && got <= high,
            "{what} on {:?}: value {i} is {got}, not {expected}",
            tensor.device()
        );
    }
}

fn rms_norm(row: &[f64], weight: &[f64], eps: f64) -> Vec<f64> {
    let rms = (row.iter().map(|x| x * x).sum::<f64>() / row.len() as f64 + eps).sqrt();
    row.iter().zip(weight).map(|(x, weight)| x / rms * weight).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
