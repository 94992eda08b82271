//! Opens devices and reports on them.

use serde::Serialize;
use wasm_bindgen::prelude::*;
use web_sys::js_sys::Promise;

use super::handles::{self, Handle, hold};
use super::{from_json, promise, promise_nothing, to_json};
use crate::{Device, DeviceInfo, Result};

/// Resolves to a device's handle.
#[wasm_bindgen(js_name = openDevice)]
pub fn open_device(options: String) -> Promise {
    promise(async move {
        Device::with_store(&from_json("device", &options)?, Some(Box::new(super::tuning::BrowserStore)))
            .await
            .map(hold)
    })
}

/// All that a device can say without waiting, as JSON.
#[wasm_bindgen(js_name = deviceStatus)]
pub fn device_status(device: Handle) -> Result<String> {
    #[derive(Serialize)]
    struct Status<'a> {
        info: DeviceInfo,
        kernels: &'a [&'a str],
        max_tensor_bytes: u64,
        live_bytes: u64,
        peak_bytes: u64,
        overflows: u64,
        skipped_steps: u64,
    }
    let device = handles::get::<Device>(device)?;
    Ok(to_json(&Status {
        info: device.info(),
        kernels: device.kernels(),
        max_tensor_bytes: device.max_tensor_bytes(),
        live_bytes: device.live_bytes(),
        peak_bytes: device.peak_bytes(),
        overflows: device.overflows(),
        skipped_steps: device.skipped_steps(),
    }))
}

/// Resolves once all queued work is done.
#[wasm_bindgen]
pub fn synchronize(device: Handle) -> Promise {
    promise_nothing(async move { handles::get::<Device>(device)?.synchronize().await })
}

/// Frees idle buffers.
#[wasm_bindgen(js_name = emptyCache)]
pub fn empty_cache(device: Handle) -> Result<()> {
    handles::get::<Device>(device)?.empty_cache()
}

/// Gives up a device, whoever still holds it.
#[wasm_bindgen]
pub fn destroy(device: Handle) -> Result<()> {
    handles::get::<Device>(device).map(|device| device.destroy())
}
