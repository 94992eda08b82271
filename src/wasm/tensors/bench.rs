//! Benchmarks and diagnosis. Each resolves to a report.

use wasm_bindgen::prelude::*;
use web_sys::js_sys::{Array, Function, Promise};

use super::arguments::arguments_of;
use crate::wasm::handles::{self, Handle};
use crate::wasm::{from_json, promise, promise_nothing, to_json};
use crate::{Device, bench};

/// The arguments are the device, M, K and N.
#[wasm_bindgen(js_name = benchMatmul)]
pub fn bench_matmul(arguments: Array) -> Promise {
    promise(async move {
        let mut rest = arguments_of("benchMatmul", &arguments);
        let device: Device = rest.next("device")?;
        Ok(to_json(&bench::matmul(&device, [rest.next("m")?, rest.next("k")?, rest.next("n")?]).await?))
    })
}

/// The one argument is the device.
#[wasm_bindgen(js_name = benchCeilings)]
pub fn bench_ceilings(arguments: Array) -> Promise {
    promise(async move {
        Ok(to_json(&bench::ceilings(&arguments_of("benchCeilings", &arguments).next("device")?).await?))
    })
}

/// The arguments are the device and its ceilings. `report` gets each result, and does not throw.
#[wasm_bindgen(js_name = benchKernels)]
pub fn bench_kernels(arguments: Array, report: Function) -> Promise {
    promise(async move {
        let mut rest = arguments_of("benchKernels", &arguments);
        let on_result = |speed: &_| _ = report.call1(&JsValue::NULL, &to_json(speed).into());
        Ok(to_json(&bench::kernels_against(&rest.next("device")?, &rest.options()?, on_result).await?))
    })
}

/// Resolves once the device's tuning is done.
#[wasm_bindgen]
pub fn tune(device: Handle) -> Promise {
    promise_nothing(async move { handles::get::<Device>(device)?.tune().await })
}

/// The arguments are the device and the options.
#[wasm_bindgen]
pub fn compare(arguments: Array) -> Promise {
    promise(async move {
        let mut rest = arguments_of("compare", &arguments);
        Ok(to_json(&bench::compare(&rest.next("device")?, &rest.options()?).await?))
    })
}

/// Opens a device of its own.
#[wasm_bindgen]
pub fn doctor(options: String) -> Promise {
    promise(async move { Ok(to_json(&bench::doctor(&from_json("doctor", &options)?).await?)) })
}
