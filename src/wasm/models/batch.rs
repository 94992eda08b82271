//! Many prompts, which the worker steps itself so that it can stop between two steps.

use std::cell::RefCell;

use serde_json::json;
use wasm_bindgen::prelude::*;
use web_sys::js_sys::Promise;

use super::prompt;
use crate::engine::Settings;
use crate::wasm::handles::{self, Handle, hold};
use crate::wasm::{from_json, promise, to_json};
use crate::{Engine, EngineOptions, Event, GenerateOptions, Model, Result};

const OP: &str = "generateBatch";

struct Batch {
    engine: Engine,
    options: GenerateOptions,
}

/// Starts a batch without any prompt. It fails if the options are bad.
#[wasm_bindgen(js_name = startBatch)]
pub fn start_batch(model: Handle, options: &str) -> Result<Handle> {
    let model = handles::get::<Model>(model)?;
    let options: GenerateOptions = from_json(OP, options)?;
    Settings::new(&model, &options)?;
    let engine = model.engine(&EngineOptions::default().batch_size(options.batch_size))?;
    Ok(hold(RefCell::new(Batch { engine, options })))
}

/// Adds a prompt, and gives the index that its events will have. It fails if the prompt is refused.
#[wasm_bindgen(js_name = addToBatch)]
pub fn add_to_batch(batch: Handle, input: &str) -> Result<usize> {
    let batch = handles::get::<RefCell<Batch>>(batch)?;
    let Batch { engine, options } = &mut *batch.borrow_mut();
    Ok(engine.submit(prompt(OP, input)?, options)?.index())
}

/// Resolves to `{ idle, ended }`, where `ended` has `{ index, answer }` or `{ index, error: { code, message } }` for
/// each prompt whose answer ended in this step.
#[wasm_bindgen(js_name = stepBatch)]
#[allow(clippy::await_holding_refcell_ref, reason = "the worker waits for each call")]
pub fn step_batch(batch: Handle) -> Promise {
    promise(async move {
        let batch = handles::get::<RefCell<Batch>>(batch)?;
        let engine = &mut batch.borrow_mut().engine;
        let mut ended = Vec::new();
        for (index, event) in engine.step().await? {
            match event {
                Event::Finished(answer) => ended.push(json!({ "index": index, "answer": answer })),
                Event::Failed(error) => {
                    let error = json!({ "code": error.code(), "message": error.to_string() });
                    ended.push(json!({ "index": index, "error": error }));
                }
                Event::Prompt(_) | Event::Chunk(_) => {}
            }
        }
        Ok(to_json(&json!({ "idle": engine.is_idle(), "ended": ended })))
    })
}
