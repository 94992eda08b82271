//! What the layers below `wasm` ask of JavaScript, because wgpu does not tell it or do it.

use wasm_bindgen::prelude::*;
use wgpu::webgpu::{GpuBuffer, GpuDevice};

#[wasm_bindgen(module = "/src/base/browser.js", js_namespace = host)]
extern "C" {
    /// Whether this is a page or one of its workers, with a WebGPU that is recent enough for wgpu.
    #[wasm_bindgen(js_name = hasWebgpu)]
    pub fn has_webgpu() -> bool;

    #[wasm_bindgen(js_name = isInsecure)]
    pub fn is_insecure() -> bool;

    /// The maker of a device in lower case, or nothing.
    pub fn vendor(device: &GpuDevice) -> String;

    /// Makes the next request for a device leave out the limits that its adapter does not list. wgpu names every
    /// limit that it knows, and a browser refuses a request that names one that it does not know.
    #[wasm_bindgen(js_name = omitUnknownLimitsOnce)]
    pub fn omit_unknown_limits_once();

    /// Submits an empty list every few milliseconds until `buffer` is no longer waiting to be mapped. Firefox
    /// notices finished work only at a submission, or else ten times a second.
    #[wasm_bindgen(js_name = hurryMap)]
    pub fn hurry_map(buffer: &GpuBuffer, device: &GpuDevice);
}
