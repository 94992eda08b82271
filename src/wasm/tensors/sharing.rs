//! Lets the package copy between tensors and a page's own WebGPU objects.

use wasm_bindgen::prelude::*;

use crate::wasm::handles::{self, Handle};
use crate::{Device, Result, Tensor};

/// A device's `GPUDevice`, or on the CPU nothing.
#[wasm_bindgen(js_name = gpuDevice)]
pub fn gpu_device(device: Handle) -> Result<JsValue> {
    Ok(handles::get::<Device>(device)?.on_gpu("gpu_device", |gpu| Ok(gpu.share_device())).unwrap_or_default())
}

/// The `GPUBuffer` of a contiguous tensor, for work that is submitted before the next call.
#[wasm_bindgen(js_name = gpuBuffer)]
pub fn gpu_buffer(tensor: Handle) -> Result<JsValue> {
    let tensor = handles::get::<Tensor>(tensor)?;
    assert!(tensor.is_contiguous());
    tensor.home().on_gpu("gpu_buffer", |gpu| gpu.share_buffer(tensor.binding().buffer))
}

/// Makes every later call on a GPU fail for `reason`.
#[wasm_bindgen(js_name = failDevice)]
pub fn fail_device(device: Handle, reason: &str) -> Result<()> {
    handles::get::<Device>(device)?.on_gpu("fail", |gpu| {
        gpu.fail(reason);
        Ok(())
    })
}
