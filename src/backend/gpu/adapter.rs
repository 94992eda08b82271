//! Finds wgpu adapters and describes them.

use serde::Serialize;

use crate::{Error, Result};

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

impl From<&wgpu::Limits> for Limits {
    fn from(limits: &wgpu::Limits) -> Self {
        Self {
            max_binding_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size),
            max_workgroup_bytes: limits.max_compute_workgroup_storage_size,
            max_workgroup_invocations: limits.max_compute_invocations_per_workgroup,
            max_storage_buffers: limits.max_storage_buffers_per_shader_stage,
        }
    }
}

pub(crate) struct Adapter {
    pub(super) inner: wgpu::Adapter,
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
        if !has_webgpu() {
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
        adapters.sort_by_key(|adapter| {
            (adapter.is_software(), adapter.info.backend == "gl", adapter.info.kind != "discrete")
        });
        adapters
    }

    pub fn is_software(&self) -> bool {
        self.info.kind == "software"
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
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            features: features.into_iter().filter(|f| inner.features().contains(f.1)).map(|f| f.0).collect(),
            limits: Limits::from(&inner.limits()),
        };
        Self { inner, info }
    }
}

#[cfg(not(target_arch = "wasm32"))]
fn why_none() -> &'static str {
    if cfg!(target_vendor = "apple") {
        "Metal found no GPU; in a virtual machine, turn on GPU acceleration"
    } else if cfg!(windows) {
        "install your GPU's driver, with DirectX 12 or Vulkan"
    } else {
        "install the Vulkan loader and a driver (Debian, Ubuntu: libvulkan1 and mesa-vulkan-drivers)"
    }
}

/// A property of JavaScript's global object, or one further down.
#[cfg(target_arch = "wasm32")]
fn global(path: &[&str]) -> wasm_bindgen::JsValue {
    use web_sys::js_sys::{self, Reflect};
    path.iter()
        .fold(js_sys::global().into(), |from, &name| Reflect::get(&from, &name.into()).unwrap_or_default())
}

#[cfg(target_arch = "wasm32")]
fn has_webgpu() -> bool {
    let in_browser = ["Window", "WorkerGlobalScope"].iter().any(|class| global(&[class]).is_function());
    in_browser && global(&["navigator", "gpu"]).is_object()
}

#[cfg(target_arch = "wasm32")]
fn why_none() -> &'static str {
    if global(&["isSecureContext"]).as_bool() == Some(false) {
        "browsers hide WebGPU on an insecure page; serve it over HTTPS or from localhost"
    } else if !has_webgpu() {
        "there is no WebGPU here; it needs Chrome 113, Safari 26 or Firefox 141, or later"
    } else {
        "the browser has WebGPU but offers no adapter; turn on hardware acceleration or update the driver"
    }
}
