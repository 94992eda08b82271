//! Users' own kernels.

use wasm_bindgen::prelude::*;
use web_sys::js_sys::{Array, Function, Promise};

use super::arguments::arguments_of;
use crate::wasm::handles::{self, Handle, hold};
use crate::wasm::{from_json, promise, thrown};
use crate::{CustomKernel, Device, Result, Tensor};

/// Resolves to a kernel's handle.
#[wasm_bindgen(js_name = compileKernel)]
pub fn compile_kernel(device: Handle, code: String, options: String) -> Promise {
    promise(async move {
        let device = handles::get::<Device>(device)?;
        device.compile_kernel(&code, from_json("compile_kernel", &options)?).await.map(hold)
    })
}

/// The arguments are the inputs, the numbers and the options.
///
/// `gradient` takes over the handles of the inputs, the outputs and their gradients, in one array. It hands over a
/// handle, or nothing, for each input.
#[wasm_bindgen(js_name = runKernel)]
pub fn run_kernel(kernel: Handle, gradient: Option<Function>, arguments: Array) -> Result<Vec<Handle>> {
    let mut kernel = CustomKernel::clone(&*handles::get(kernel)?);
    if let Some(gradient) = gradient {
        kernel = kernel.with_gradient(move |run, gradients| {
            let tensors = run.inputs.iter().chain(&run.outputs).chain(gradients);
            let tensors: Array = tensors.map(|tensor| JsValue::from(hold(tensor.clone()))).collect();
            let found: Array = gradient.call1(&JsValue::NULL, &tensors).map_err(thrown)?.unchecked_into();
            found
                .iter()
                .map(|handle| handle.as_f64().map(|handle| handles::take(handle as Handle)).transpose())
                .collect()
        });
    }
    let mut rest = arguments_of("run", &arguments);
    let inputs: Vec<Tensor> = rest.next("inputs")?;
    let params: Vec<f32> = rest.next::<Vec<f64>>("params")?.into_iter().map(|number| number as f32).collect();
    let outputs = kernel.run(&inputs.iter().collect::<Vec<_>>(), &params, &rest.options()?)?;
    Ok(outputs.into_iter().map(hold).collect())
}
