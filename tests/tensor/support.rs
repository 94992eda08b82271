//! Tolerances, fixtures and the devices that tests run on.

use std::sync::LazyLock;

use brainfloat::{DType, Device, DeviceOptions, Result, Tensor};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use crate::common::full;
use crate::common::{FLOATS, block_on, cpu_options, devices, fixture, gpu_options, open};

/// What f32 arithmetic may cost a result, as a share of the largest value in it.
pub const F32_ERROR: f64 = 1.0 / (1 << 20) as f64;

/// The distance between neighbouring values of `dtype` around `value`.
pub fn step(dtype: DType, value: f64) -> f64 {
    let (fraction_bits, lowest_exponent) = match dtype {
        DType::BF16 => (7.0, -126.0),
        DType::F16 => (10.0, -14.0),
        _ => (23.0, -126.0),
    };
    (value.abs().log2().floor().max(lowest_exponent) - fraction_bits).exp2()
}

/// Fails unless each value is `expected`, computed in f32 and rounded once to the tensor's type.
pub async fn compare(tensor: &Tensor, expected: &[f64]) -> Result<(), String> {
    let got = tensor.to_vec().await.map_err(|error| error.to_string())?;
    if got.len() != expected.len() {
        return Err(format!("{} values in place of {}", got.len(), expected.len()));
    }
    let largest = expected
        .iter()
        .filter(|value| value.is_finite())
        .fold(0.0, |largest, value| value.abs().max(largest));
    for (i, (&got, &want)) in got.iter().zip(expected).enumerate() {
        let rounding = step(tensor.dtype(), want) / 2.0;
        let allowed = if tensor.dtype().is_float() { rounding + F32_ERROR * largest } else { 0.0 };
        let right = match want {
            _ if want.is_nan() => got.is_nan(),
            _ if want.is_infinite() => f64::from(got) == want,
            _ => (f64::from(got) - want).abs() <= allowed,
        };
        if !right {
            return Err(format!("value {i} is {got}, not {want} ± {allowed:.1e}"));
        }
    }
    Ok(())
}

pub fn vector(device: &Device, values: &[f32]) -> Result<Tensor> {
    device.tensor(values, &[values.len()])
}

/// The gradient of the sum of `function(x)`.
pub async fn gradient(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Vec<f32>> {
    let x = x.with_grad()?;
    function(&x)?.to(DType::F32)?.sum(None)?.backward()?.get(&x)?.to_vec().await
}

/// Runs `test` on both shared devices, in bf16.
pub fn on_both(test: impl AsyncFn(&Device) -> Result<()>) {
    on_each(devices(), test);
}

/// Runs `test` on a GPU and a CPU device that no other test touches.
pub fn in_private(options: fn(DeviceOptions) -> DeviceOptions, test: impl AsyncFn(&Device) -> Result<()>) {
    on_each(&[gpu_options(), cpu_options()].map(|base| open(&options(base))), test);
}

pub fn on_each(devices: &[Device], test: impl AsyncFn(&Device) -> Result<()>) {
    for device in devices {
        println!("on {device:?}");
        block_on(test(device)).unwrap();
    }
}

/// The shared devices in bf16, the CPU in every type and with each instruction set, and the GPU with the
/// kernels of hardware adapters at WebGPU's default limits. A full run adds every type on every one of them.
pub fn variants() -> &'static [Device] {
    static VARIANTS: LazyLock<Vec<Device>> = LazyLock::new(|| {
        let [gpu, cpu] = devices().clone();
        let hardware = gpu_options().kernel("hardware".to_owned());
        let mut all = vec![gpu, open(&hardware.clone().default_limits(true))];
        all.extend(full().then(|| open(&hardware)));
        all.extend(cpu.kernels().iter().map(|&kernel| open(&cpu_options().kernel(kernel.to_owned()))));
        let types = |device: &Device| if full() || is_cpu(device) { &FLOATS[..] } else { &FLOATS[..1] };
        all.iter().flat_map(|device| types(device).iter().map(|&dtype| device.with_dtype(dtype))).collect()
    });
    &VARIANTS
}

pub fn is_cpu(device: &Device) -> bool {
    device.info().backend == "cpu"
}

/// A tensor in a fixture.
#[derive(Deserialize)]
pub struct Array {
    pub shape: Vec<usize>,
    pub float: bool,
    values: Vec<Value>,
}

impl Array {
    pub fn values(&self) -> Vec<f64> {
        let number = |value: &Value| match value {
            Value::Null => f64::NEG_INFINITY,
            Value::String(name) => name.parse().unwrap(),
            _ => value.as_f64().unwrap(),
        };
        self.values.iter().map(number).collect()
    }

    pub fn upload(&self, device: &Device) -> Result<Tensor> {
        let values: Vec<_> = self.values().into_iter().map(|value| value as f32).collect();
        device.with_dtype(if self.float { device.dtype() } else { DType::U32 }).tensor(&values, &self.shape)
    }
}

/// The cases that `make_ops.py` wrote to one file.
pub fn cases<T: DeserializeOwned>(file: &str) -> Vec<T> {
    let text = std::fs::read_to_string(fixture(&format!("ops/{file}.jsonl"))).unwrap();
    assert!(!text.is_empty());
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
