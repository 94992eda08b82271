//! What the integration tests share.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use brainfloat::{Backend, DType, Device, DeviceOptions};
pub use pollster::block_on;

pub const FLOATS: [DType; 3] = [DType::BF16, DType::F16, DType::F32];

/// Whether `scripts/test --full` is running.
pub fn full() -> bool {
    std::env::var_os("BRAINFLOAT_FULL").is_some_and(|value| value == "1")
}

/// For an emulator, which has no GPU: the instruction set of the CPU that stands in for every device.
pub fn only_cpu() -> Option<String> {
    std::env::var("BRAINFLOAT_TEST_CPU").ok()
}

/// A device of its own, on the back end asked for and no other.
pub fn open(options: &DeviceOptions) -> Device {
    let on_cpu = only_cpu().map(|set| options.clone().backend(Backend::Cpu).kernel(set));
    let options = on_cpu.as_ref().unwrap_or(options);
    let device = block_on(Device::new(options)).unwrap();
    let info = device.info();
    // Without a Vulkan loader wgpu would take OpenGL, which is not what users run.
    let allowed: &[_] = if options.backend == Backend::Cpu { &["cpu"] } else { &["metal", "vulkan", "dx12"] };
    assert!(allowed.contains(&info.backend) && info.fallback.is_none(), "{info:?}");
    device
}

pub fn gpu_options() -> DeviceOptions {
    DeviceOptions::default().backend(Backend::Gpu)
}

pub fn cpu_options() -> DeviceOptions {
    DeviceOptions::default().backend(Backend::Cpu)
}

/// A GPU and a CPU device that the tests of one binary share, so that each shader is compiled once.
/// A test that counts memory or overflows, or causes a device's error, opens its own.
pub fn devices() -> &'static [Device; 2] {
    static DEVICES: LazyLock<[Device; 2]> = LazyLock::new(|| [open(&gpu_options()), open(&cpu_options())]);
    &DEVICES
}

/// Runs one test body on every back end and storage type.
pub fn everywhere(test: impl AsyncFn(&Device) -> brainfloat::Result<()>) {
    for device in devices().iter().flat_map(|device| FLOATS.map(|dtype| device.with_dtype(dtype))) {
        println!("on {device:?}");
        block_on(test(&device)).unwrap();
    }
}

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(path)
}
