//! Measures a model on held-out data, and its base too if it has an adapter.

use std::cell::RefCell;

use serde_json::json;
use wasm_bindgen::prelude::*;
use web_sys::js_sys::Promise;

use crate::wasm::handles::{self, Handle, hold};
use crate::wasm::{from_json, promise, to_json};
use crate::{Evaluation, Model, Result};

/// The model's evaluation, and then that of its base.
type Evaluations = RefCell<Vec<Evaluation>>;

/// Starts an evaluation.
#[wasm_bindgen]
pub fn evaluate(model: Handle, data: Handle, options: &str) -> Result<Handle> {
    let model = handles::get::<Model>(model)?;
    let data = handles::get(data)?;
    let options = from_json("evaluate", options)?;
    let mut evaluations = vec![model.evaluate(&data, &options)?];
    if model.adapter().is_some() {
        evaluations.push(model.without_adapter().evaluate(&data, &options)?);
    }
    Ok(hold(Evaluations::new(evaluations)))
}

/// How many answers it takes in all.
#[wasm_bindgen]
pub fn questions(evaluations: Handle) -> Result<usize> {
    Ok(handles::get::<Evaluations>(evaluations)?.borrow().iter().map(Evaluation::questions).sum())
}

/// Resolves once there is one more answer.
#[wasm_bindgen]
#[allow(clippy::await_holding_refcell_ref, reason = "the worker waits for each call")]
pub fn answer(evaluations: Handle) -> Promise {
    promise(async move {
        for evaluation in handles::get::<Evaluations>(evaluations)?.borrow_mut().iter_mut() {
            if evaluation.next().await?.is_some() {
                break;
            }
        }
        Ok(JsValue::UNDEFINED)
    })
}

/// Resolves to the report, with the base's under `base`.
#[wasm_bindgen(js_name = evaluationReport)]
#[allow(clippy::await_holding_refcell_ref, reason = "the worker waits for each call")]
pub fn evaluation_report(evaluations: Handle) -> Promise {
    promise(async move {
        let evaluations = handles::get::<Evaluations>(evaluations)?;
        let mut evaluations = evaluations.borrow_mut();
        let mut report = json!(evaluations[0].finish().await?);
        if let Some(base) = evaluations.get_mut(1) {
            report["base"] = json!(base.finish().await?);
        }
        Ok(to_json(&report))
    })
}
