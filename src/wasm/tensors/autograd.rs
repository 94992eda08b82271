//! Gradients and optimisers.

use std::cell::{RefCell, RefMut};

use wasm_bindgen::prelude::*;
use web_sys::js_sys::{Array, Function, Promise};

use super::arguments::arguments_of;
use crate::wasm::handles::{self, Handle, hold};
use crate::wasm::{promise, promise_nothing, thrown};
use crate::{Error, Gradients, Optimizer, Result, Tensor};

/// The gradients of a loss.
#[wasm_bindgen]
pub fn backward(loss: Handle) -> Result<Handle> {
    handles::get::<Tensor>(loss)?.backward().map(hold)
}

/// The gradient of the tensor that is the one argument.
#[wasm_bindgen]
pub fn gradient(gradients: Handle, arguments: Array) -> Result<Handle> {
    let leaf = arguments_of("gradients", &arguments).next("leaf")?;
    handles::get::<Gradients>(gradients)?.get(&leaf).cloned().map(hold)
}

/// Calls `work` without recording gradients.
#[wasm_bindgen(js_name = noGrad)]
pub fn no_grad(work: &Function) -> Result<JsValue> {
    crate::no_grad(|| work.call0(&JsValue::NULL)).map_err(thrown)
}

/// `forward` takes over an array of handles, and hands over one. The one argument is the array of inputs.
#[wasm_bindgen]
pub fn checkpoint(forward: Function, arguments: Array) -> Result<Handle> {
    let inputs: Vec<Tensor> = arguments_of("checkpoint", &arguments).next("inputs")?;
    let forward = move |inputs: &[Tensor]| {
        let inputs: Array = inputs.iter().map(|input| JsValue::from(hold(input.clone()))).collect();
        let handle = forward.call1(&JsValue::NULL, &inputs).map_err(thrown)?.unchecked_into_f64() as Handle;
        handles::take(handle)
    };
    crate::checkpoint(&inputs.iter().collect::<Vec<_>>(), forward).map(hold)
}

/// A second handle on the tensor that is the one argument.
#[wasm_bindgen]
pub fn share(arguments: Array) -> Result<Handle> {
    arguments_of("checkpoint", &arguments).next::<Tensor>("forward()").map(hold)
}

/// The arguments are the parameters and the options, and then the same for each of the groups.
#[wasm_bindgen]
pub fn optimizer(adamw: bool, groups: usize, arguments: Array) -> Result<Handle> {
    let mut rest = arguments_of("optimizer", &arguments);
    let parameters: Vec<Tensor> = rest.next("parameters")?;
    let parameters: Vec<_> = parameters.iter().collect();
    let mut optimizer = match adamw {
        true => Optimizer::adamw(&parameters, &rest.options()?),
        false => Optimizer::sgd(&parameters, &rest.options()?),
    }?;
    for _ in 0..groups {
        let members: Vec<Tensor> = rest.next("params")?;
        optimizer = optimizer.with_group(&members.iter().collect::<Vec<_>>(), &rest.options()?)?;
    }
    Ok(hold(RefCell::new(optimizer)))
}

/// JavaScript can call again while an earlier call is still waiting for the device.
fn idle(optimizer: &RefCell<Optimizer>) -> Result<RefMut<'_, Optimizer>> {
    let busy = |_| Error::argument("optimizer", "each call to be awaited", "a call while another is pending");
    optimizer.try_borrow_mut().map_err(busy)
}

/// Queues one update.
#[wasm_bindgen]
pub fn step(optimizer: Handle, gradients: Handle) -> Result<()> {
    idle(&*handles::get(optimizer)?)?.step(&*handles::get(gradients)?)
}

/// The rate of the next step.
#[wasm_bindgen(js_name = learningRate)]
pub fn learning_rate(optimizer: Handle) -> Result<f64> {
    Ok(idle(&*handles::get(optimizer)?)?.learning_rate())
}

/// The one argument is the rate.
#[wasm_bindgen(js_name = setLearningRate)]
pub fn set_learning_rate(optimizer: Handle, arguments: Array) -> Result<()> {
    idle(&*handles::get(optimizer)?)?
        .set_learning_rate(arguments_of("setLearningRate", &arguments).next("rate")?)
}

/// Resolves to the number of skipped steps.
#[wasm_bindgen(js_name = skippedSteps)]
#[allow(clippy::await_holding_refcell_ref, reason = "`idle` refuses a second call")]
pub fn skipped_steps(optimizer: Handle) -> Promise {
    promise(async move { idle(&*handles::get(optimizer)?)?.skipped_steps().await })
}

/// An optimiser's state, as pairs of a name and a handle.
#[wasm_bindgen(js_name = optimizerState)]
pub fn optimizer_state(optimizer: Handle) -> Result<Array> {
    idle(&*handles::get(optimizer)?)?.state().map(hand_over)
}

/// The one argument is the array of the named tensors.
#[wasm_bindgen(js_name = loadState)]
#[allow(clippy::await_holding_refcell_ref, reason = "`idle` refuses a second call")]
pub fn load_state(optimizer: Handle, names: Array, arguments: Array) -> Promise {
    promise_nothing(async move {
        let state = take_over(&names, arguments_of("loadState", &arguments).next("state")?);
        idle(&*handles::get(optimizer)?)?.load_state(&state).await
    })
}

/// Gives each tensor its name.
pub(super) fn take_over(names: &Array, tensors: Vec<Tensor>) -> Vec<(String, Tensor)> {
    (0..).zip(tensors).map(|(i, tensor)| (names.get(i).as_string().unwrap_or_default(), tensor)).collect()
}

/// Named tensors as pairs of a name and a handle.
pub(super) fn hand_over(tensors: Vec<(String, Tensor)>) -> Array {
    tensors.into_iter().map(|(name, tensor)| Array::of2(&name.into(), &hold(tensor).into())).collect()
}
