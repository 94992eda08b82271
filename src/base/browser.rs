//! What the layers below `wasm` ask of JavaScript, because wgpu does not tell.

use wasm_bindgen::prelude::*;
use web_sys::js_sys;

/// Whether this is a page or one of its workers, with WebGPU.
pub fn has_webgpu() -> bool {
    let in_browser = ["Window", "WorkerGlobalScope"].iter().any(|class| global(&[class]).is_function());
    in_browser && global(&["navigator", "gpu"]).is_object()
}

pub fn is_insecure() -> bool {
    global(&["isSecureContext"]).as_bool() == Some(false)
}

/// The maker of a `GPUDevice`, in lower case.
pub fn vendor(device: impl Into<JsValue>) -> Option<String> {
    property(device.into(), &["adapterInfo", "vendor"]).as_string()
}

/// A property of an object, or one further down.
fn property(object: JsValue, path: &[&str]) -> JsValue {
    path.iter().fold(object, |from, &name| js_sys::Reflect::get(&from, &name.into()).unwrap_or_default())
}

fn global(path: &[&str]) -> JsValue {
    property(js_sys::global().into(), path)
}
