//! Finds wgpu adapters and describes them.

use serde::Serialize;

use super::traits::{MatrixUnits, Traits, Vendor};
#[cfg(target_arch = "wasm32")]
use crate::base::browser;
use crate::base::{Error, Result};

/// A GPU, or a software stand-in for one, as its driver describes it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AdapterInfo {
    /// The adapter's name.
    pub name: String,
    /// `metal`, `vulkan`, `dx12`, `gl` or `webgpu`.
    pub backend: &'static str,
    /// `discrete`, `integrated`, `virtual`, `software` or `other`.
    pub kind: &'static str,
    /// The driver's name and version, where known.
    pub driver: String,
    /// The optional features that matter for compute. None of them is needed.
    pub features: Vec<&'static str>,
    /// The most that the adapter offers.
    pub limits: Limits,
}

/// The limits that matter for compute.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Limits {
    /// The largest buffer that a shader can bind.
    pub max_binding_bytes: u64,
    /// The memory that a workgroup shares.
    pub max_workgroup_bytes: u32,
    /// The most invocations in a workgroup.
    pub max_workgroup_invocations: u32,
    /// The most buffers that a shader can bind.
    pub max_storage_buffers: u32,
}

impl Limits {
    pub(super) fn of(limits: &wgpu::Limits) -> Self {
        Self {
            max_binding_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size),
            max_workgroup_bytes: limits.max_compute_workgroup_storage_size,
            max_workgroup_invocations: limits.max_compute_invocations_per_workgroup,
            max_storage_buffers: limits.max_storage_buffers_per_shader_stage,
        }
    }
}

pub(crate) struct Adapter {
    inner: wgpu::Adapter,
    pub info: AdapterInfo,
}

impl Adapter {
    /// The adapter to run on. `WGPU_BACKEND` narrows the choice natively.
    pub async fn best() -> Result<Self> {
        Self::all().await.into_iter().next().ok_or_else(|| Error::NoAdapter { reason: why_none().to_owned() })
    }

    /// Every adapter that can run compute shaders, best first.
    pub async fn all() -> Vec<Self> {
        // Outside a page and its workers, as in Node, wgpu would panic.
        #[cfg(target_arch = "wasm32")]
        if !browser::has_webgpu() {
            return Vec::new();
        }
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.flags = wgpu::InstanceFlags::empty();
        let instance = wgpu::Instance::new(descriptor.with_env());
        let found = if cfg!(target_arch = "wasm32") {
            let power_preference = wgpu::PowerPreference::HighPerformance;
            let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
            instance.request_adapter(&options).await.into_iter().collect()
        } else {
            instance.enumerate_adapters(wgpu::Backends::all()).await
        };
        let computes = |adapter: &wgpu::Adapter| {
            adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
        };
        let mut adapters: Vec<_> = found.into_iter().filter(computes).map(Self::describe).collect();
        // A browser offers one at most.
        if cfg!(not(target_arch = "wasm32")) {
            adapters.sort_by_key(|adapter| {
                (adapter.is_software(), adapter.info.backend == "gl", adapter.info.kind != "discrete")
            });
        }
        adapters
    }

    pub fn is_software(&self) -> bool {
        self.info.kind == "software"
    }

    /// The bytes of memory that its driver reports. OpenGL and browsers report none.
    pub fn memory(&self) -> Option<u64> {
        super::memory::of(&self.inner).filter(|&bytes| bytes > 0)
    }

    /// Opens it. `default_limits` asks for nothing optional.
    pub(super) async fn open(&self, default_limits: bool) -> Result<(wgpu::Device, wgpu::Queue, Traits)> {
        use wgpu::Features;
        let features = self.inner.features();
        let limits = self.inner.limits();
        let subgroups = !default_limits && features.contains(Features::SUBGROUP);
        let matrix_units = self.matrix_units().filter(|_| subgroups);
        let mut descriptor = wgpu::DeviceDescriptor {
            label: Some("brainfloat"),
            required_limits: wgpu::Limits::default().or_worse_values_from(&limits),
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let wanted = &mut descriptor.required_features;
        let required = &mut descriptor.required_limits;
        if !default_limits {
            *wanted = features & Features::TIMESTAMP_QUERY;
            wanted.set(Features::SUBGROUP, subgroups);
            // Only there is memory that the host can write as fast for the GPU as any other.
            if cfg!(not(target_arch = "wasm32"))
                && (self.is_software() || self.info.name.starts_with("Apple"))
            {
                *wanted |= features & Features::MAPPABLE_PRIMARY_BUFFERS;
            }
            required.max_buffer_size = limits.max_buffer_size;
            required.max_storage_buffer_binding_size = limits.max_storage_buffer_binding_size;
        }
        if let Some(units) = matrix_units {
            *wanted |= Features::EXPERIMENTAL_COOPERATIVE_MATRIX;
            wanted.set(Features::SHADER_F16, units.half);
            required.max_compute_workgroup_storage_size = limits.max_compute_workgroup_storage_size;
            // SAFETY: this only lets shaders use cooperative matrices. The one that does loads and stores them
            // within its workgroup memory, at places that follow from its constants alone.
            descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        }
        #[cfg(target_arch = "wasm32")]
        browser::omit_unknown_limits_once();
        let opened = self.inner.request_device(&descriptor).await;
        let (device, queue) = opened.map_err(|error| Error::Gpu { message: error.to_string() })?;
        let vendor = vendor(&self.inner, &device);
        Ok((
            device,
            queue,
            Traits { vendor, software: self.is_software(), subgroups, matrix_units, failed: 0 },
        ))
    }

    /// The best square shape that accumulates in f32. Browsers have none.
    fn matrix_units(&self) -> Option<MatrixUnits> {
        use wgpu::CooperativeScalarType::{F16, F32};
        let features = self.inner.features();
        if cfg!(target_arch = "wasm32")
            || !features.contains(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX)
            || self.info.limits.max_workgroup_bytes < 32 << 10
        {
            return None;
        }
        let lanes = lanes_of_units(&self.info, self.inner.get_info().subgroup_max_size)?;
        let offered = self.inner.cooperative_matrix_properties();
        let (input, side) =
            [(F32, 16), (F32, 8), (F16, 16), (F16, 8)].into_iter().find(|&(input, side)| {
                let found = offered.iter().any(|shape| {
                    [shape.m_size, shape.k_size, shape.n_size] == [side; 3]
                        && [shape.ab_type, shape.cr_type] == [input, F32]
                });
                found && (input == F32 || features.contains(wgpu::Features::SHADER_F16))
            })?;
        Some(MatrixUnits { side, half: input == F16, lanes })
    }

    fn describe(inner: wgpu::Adapter) -> Self {
        let info = inner.get_info();
        let kind = match info.device_type {
            wgpu::DeviceType::DiscreteGpu => "discrete",
            wgpu::DeviceType::IntegratedGpu => "integrated",
            wgpu::DeviceType::VirtualGpu => "virtual",
            wgpu::DeviceType::Cpu => "software",
            wgpu::DeviceType::Other => "other",
        };
        let features = [
            ("subgroups", wgpu::Features::SUBGROUP),
            ("shader-f16", wgpu::Features::SHADER_F16),
            ("timestamp-query", wgpu::Features::TIMESTAMP_QUERY),
            ("cooperative-matrix", wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX),
        ];
        let info = AdapterInfo {
            // Browsers keep the name to themselves.
            name: if info.name.is_empty() { "WebGPU adapter".to_owned() } else { info.name },
            backend: info.backend.to_str(),
            kind,
            driver: format!("{} {}", info.driver, info.driver_info).trim_ascii().to_owned(),
            features: features.into_iter().filter(|f| inner.features().contains(f.1)).map(|f| f.0).collect(),
            limits: Limits::of(&inner.limits()),
        };
        Self { inner, info }
    }
}

/// The subgroup size of an adapter that offers cooperative matrices, if they are of use.
fn lanes_of_units(info: &AdapterInfo, most: u32) -> Option<u32> {
    if info.backend != "metal" {
        return (most <= 64).then_some(most);
    }
    // wgpu also offers them on Intel Macs, whose compilers refuse them, and gives only a range of sizes.
    ["Apple M", "Apple A"].iter().any(|chip| info.name.starts_with(chip)).then_some(32)
}

#[cfg(not(target_arch = "wasm32"))]
fn vendor(adapter: &wgpu::Adapter, _: &wgpu::Device) -> Vendor {
    // Metal gives a name and no PCI id.
    let info = adapter.get_info();
    match info.vendor {
        0x10de => Vendor::Nvidia,
        0x1002 => Vendor::Amd,
        0x8086 => Vendor::Intel,
        _ => Vendor::named(&info.name.to_lowercase()),
    }
}

/// wgpu does not pass on what the browser tells.
#[cfg(target_arch = "wasm32")]
fn vendor(_: &wgpu::Adapter, device: &wgpu::Device) -> Vendor {
    Vendor::named(&device.as_webgpu().map(browser::vendor).unwrap_or_default())
}

#[cfg(not(target_arch = "wasm32"))]
pub(crate) fn why_none() -> &'static str {
    if cfg!(target_vendor = "apple") {
        "Metal found no GPU; in a virtual machine, turn on GPU acceleration"
    } else if cfg!(windows) {
        "install your GPU's driver, with DirectX 12 or Vulkan"
    } else {
        "install the Vulkan loader and a driver (Debian, Ubuntu: libvulkan1 and mesa-vulkan-drivers)"
    }
}

#[cfg(target_arch = "wasm32")]
fn why_none() -> &'static str {
    if browser::is_insecure() {
        "browsers hide WebGPU on an insecure page; serve it over HTTPS or from localhost"
    } else if !browser::has_webgpu() {
        "there is no WebGPU here, or too old a one; Node has none, and a page needs at least Chrome 127, \
         Safari 26 or Firefox 141 (145 on a Mac)"
    } else {
        "the browser has WebGPU but offers no adapter; turn on hardware acceleration or update the driver"
    }
}

#[test]
fn on_a_mac_only_apple_silicon_has_matrix_units() {
    let lanes = |backend, name: &str, most| {
        let limits = Limits::of(&wgpu::Limits::default());
        let name = name.into();
        let driver = String::new();
        let features = Vec::new();
        lanes_of_units(&AdapterInfo { name, backend, kind: "integrated", driver, features, limits }, most)
    };
    assert_eq!(lanes("metal", "Apple M2 Pro", 64), Some(32));
    for name in ["AMD Radeon Pro 5500M", "Intel(R) UHD Graphics 630", "Apple Paravirtual device"] {
        assert_eq!(lanes("metal", name, 64), None);
    }
    assert_eq!([64, 128].map(|most| lanes("vulkan", "AMD Radeon", most)), [Some(64), None]);
}
