//! Language models, for the package's worker. It makes one call at a time, and passes JSON.

mod batch;
mod embed;
mod evaluate;
mod source;
mod tokenizer;
mod train;

use std::cell::RefCell;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use wasm_bindgen::prelude::*;
use web_sys::js_sys::{Function, Promise};

use crate::sources::OnProgress;
use crate::wasm::handles::{self, Handle, hold};
use crate::wasm::{from_json, promise, promise_nothing, to_json};
use crate::{Device, Error, Generation, Message, Model, Progress, Prompt, Result, bench};
use source::Folder;

#[derive(Deserialize)]
#[serde(untagged)]
enum Input {
    Text(String),
    Messages(Vec<Message>),
    Tokens(Vec<u32>),
}

fn prompt(op: &'static str, json: &str) -> Result<Prompt> {
    match serde_json::from_str(json) {
        Ok(Input::Text(text)) => Ok(text.into()),
        Ok(Input::Messages(messages)) => Ok(messages.into()),
        Ok(Input::Tokens(tokens)) => Ok(tokens.into()),
        Err(_) => {
            let expected = "a string, an array of { role, content } or an array of token ids";
            Err(Error::argument(op, expected, json.chars().take(80).collect::<String>()))
        }
    }
}

/// The ids of a plain text, or the ids themselves.
fn ids(op: &'static str, model: &Model, json: &str) -> Result<Vec<u32>> {
    match prompt(op, json)? {
        Prompt::Text(text) => model.encode(&text),
        Prompt::Tokens(tokens) => Ok(tokens),
        Prompt::Messages(none) if none.is_empty() => Ok(Vec::new()),
        Prompt::Messages(_) => Err(Error::argument(op, "a string or token ids", "messages")),
    }
}

/// Resolves to a model's handle. `report(done, total)` hears of each slice of weights.
#[wasm_bindgen(js_name = loadModel)]
pub fn load_model(device: Handle, folder: Folder, options: String, report: Function) -> Promise {
    promise(async move {
        let on_progress: OnProgress = Arc::new(move |progress| {
            if let Progress::Load { done, total } = progress {
                _ = report.call2(&JsValue::NULL, &(done as f64).into(), &(total as f64).into());
            }
        });
        let device = handles::get::<Device>(device)?;
        let options = from_json("loadModel", &options)?;
        Model::from_source(&device, &folder, &options, &on_progress).await.map(hold)
    })
}

/// What never changes about a model, as JSON.
#[wasm_bindgen(js_name = modelInfo)]
pub fn model_info(model: Handle) -> Result<String> {
    let model = handles::get::<Model>(model)?;
    Ok(to_json(&json!({
        "device": model.device().info(),
        "weight_bytes": model.weight_bytes(),
        "context": model.context(),
        "vocabulary_size": model.vocabulary_size(),
        "embedding_size": model.embedding_size(),
    })))
}

/// The handle of the device that a model runs on. That is the CPU if the GPU has failed one of its kernels.
#[wasm_bindgen(js_name = modelDevice)]
pub fn model_device(model: Handle) -> Result<Handle> {
    Ok(hold(handles::get::<Model>(model)?.device().clone()))
}

/// Tunes a device until it is given work.
#[wasm_bindgen(js_name = tuneWhileIdle)]
pub fn tune_while_idle(device: Handle) -> Promise {
    promise_nothing(async move {
        let device = Device::clone(&*handles::get(device)?);
        let done = device.work().multiply_adds;
        device.tune_while(&|| device.work().multiply_adds == done).await
    })
}

/// Resolves to a list of reports, and opens devices of its own. `report` gets each as it comes, and does not throw.
#[wasm_bindgen(js_name = checkKernels)]
pub fn check_kernels(options: String, report: Function) -> Promise {
    promise(async move {
        let on_result = |check: &_| _ = report.call1(&JsValue::NULL, &to_json(check).into());
        Ok(to_json(&bench::check_kernels(&from_json("checkKernels", &options)?, on_result).await?))
    })
}

/// A text's ids.
#[wasm_bindgen]
pub fn encode(model: Handle, text: &str) -> Result<Vec<u32>> {
    ids("encode", &*handles::get(model)?, text)
}

/// The text of ids.
#[wasm_bindgen]
pub fn decode(model: Handle, tokens: &str) -> Result<String> {
    let model = handles::get::<Model>(model)?;
    model.decode(&ids("decode", &model, tokens)?)
}

/// Makes the holder of a KV cache, which gives one answer after another.
#[wasm_bindgen(js_name = newGeneration)]
pub fn new_generation(model: Handle) -> Result<Handle> {
    let model = handles::get::<Model>(model)?;
    model.expect_generator("generate")?;
    Ok(hold(RefCell::new(Generation::idle(&model))))
}

/// Starts an answer. A chat leaves out its oldest messages if need be. Gives their count and the prompt's ids, as JSON.
#[wasm_bindgen]
pub fn generate(generation: Handle, input: &str, options: &str, is_chat: bool) -> Result<String> {
    let generation = handles::get::<RefCell<Generation>>(generation)?;
    let mut generation = generation.borrow_mut();
    let options = from_json("generate", options)?;
    let forgotten = match prompt("generate", input)? {
        Prompt::Messages(messages) if is_chat => generation.reply_to(&messages, &options)?,
        other => generation.restart(other, &options).map(|()| 0)?,
    };
    Ok(to_json(&json!({ "prompt_tokens": generation.prompt_tokens(), "forgotten_messages": forgotten })))
}

/// Runs one more chunk of the prompt. Resolves to `{ read, total, reused }`, or to null once all of it has run.
#[wasm_bindgen(js_name = readPrompt)]
#[allow(clippy::await_holding_refcell_ref, reason = "the worker waits for each call")]
pub fn read_prompt(generation: Handle) -> Promise {
    promise(async move {
        let generation = handles::get::<RefCell<Generation>>(generation)?;
        let progress = generation.borrow_mut().read_prompt().await?;
        Ok(to_json(&progress))
    })
}

/// Resolves to the next chunk, if any, and to why the answer has ended, if it has.
#[wasm_bindgen]
#[allow(clippy::await_holding_refcell_ref, reason = "the worker waits for each call")]
pub fn next(generation: Handle) -> Promise {
    promise(async move {
        let generation = handles::get::<RefCell<Generation>>(generation)?;
        let mut generation = generation.borrow_mut();
        let chunk = generation.next().await?;
        Ok(to_json(&json!({ "chunk": chunk, "stop_reason": generation.stop_reason() })))
    })
}

/// Resolves to a report.
#[wasm_bindgen]
pub fn score(model: Handle, input: String) -> Promise {
    promise(async move {
        let model = handles::get::<Model>(model)?;
        Ok(to_json(&model.score(&ids("score", &model, &input)?).await?))
    })
}

/// Resolves to a report.
#[wasm_bindgen]
pub fn audit(model: Handle, input: String, options: String) -> Promise {
    promise(async move {
        let input = prompt("audit", &input)?;
        let options = from_json("audit", &options)?;
        Ok(to_json(&handles::get::<Model>(model)?.audit(input, &options).await?))
    })
}

/// Resolves to a report.
#[wasm_bindgen(js_name = benchModel)]
pub fn bench_model(model: Handle, options: String) -> Promise {
    promise(async move {
        Ok(to_json(&bench::model(&*handles::get(model)?, &from_json("bench", &options)?).await?))
    })
}
