//! Adapters and fine-tuning.

use std::cell::RefCell;

use wasm_bindgen::prelude::*;
use web_sys::js_sys::{Array, Promise, Uint8Array};

use super::source::Folder;
use crate::formats::Sink;
use crate::models::{AdapterFiles, WEIGHTS_FILE};
use crate::wasm::handles::{self, Handle, hold};
use crate::wasm::{from_json, promise, to_json};
use crate::{Dataset, Model, Result, Split, Training};

/// Resolves to the handle of an adapter's files, which [`with_adapter`] uses up.
#[wasm_bindgen(js_name = readAdapter)]
pub fn read_adapter(folder: Folder) -> Promise {
    promise(async move { Ok(hold(RefCell::new(Some(AdapterFiles::read(&folder).await?)))) })
}

/// Resolves to another handle on a model's weights, with this adapter.
#[wasm_bindgen(js_name = withAdapter)]
pub fn with_adapter(model: Handle, files: Handle) -> Promise {
    promise(async move {
        let held = handles::get::<RefCell<Option<AdapterFiles>>>(files)?;
        handles::release(files);
        let files = held.take().expect("the handle is released as it is taken");
        handles::get::<Model>(model)?.with_adapter(files).await.map(hold)
    })
}

/// Parses a data file.
#[wasm_bindgen]
pub fn dataset(name: &str, content: &[u8], options: &str) -> Result<Handle> {
    Dataset::parse_with(name, content, &from_json("data", options)?).map(hold)
}

/// The file of `split` among the `names` in a folder.
#[wasm_bindgen(js_name = chooseSplit)]
pub fn choose_split(folder: &str, names: &str, split: &str, required: bool) -> Result<Option<String>> {
    let names: Vec<String> = from_json("data", names)?;
    let split: Split = from_json("data", split)?;
    match split.choose(folder, &names)? {
        None if required => Err(split.missing(folder)),
        name => Ok(name.cloned()),
    }
}

/// Starts a run.
#[wasm_bindgen]
pub fn finetune(model: Handle, data: Handle, validation: Option<Handle>, options: &str) -> Result<Handle> {
    let data = handles::get(data)?;
    let validation = validation.map(handles::get).transpose()?;
    let model = handles::get::<Model>(model)?;
    let options = from_json("finetune", options)?;
    model.finetune(&data, validation.as_deref(), &options).map(RefCell::new).map(hold)
}

/// What a run will train on, as JSON.
#[wasm_bindgen]
pub fn preview(training: Handle, count: usize) -> Result<String> {
    Ok(to_json(&handles::get::<RefCell<Training>>(training)?.borrow().preview(count)?))
}

/// Resolves to the next step, or to null after the last.
#[wasm_bindgen(js_name = trainStep)]
#[allow(clippy::await_holding_refcell_ref, reason = "the worker waits for each call")]
pub fn train_step(training: Handle) -> Promise {
    promise(
        async move { Ok(to_json(&handles::get::<RefCell<Training>>(training)?.borrow_mut().next().await?)) },
    )
}

/// Resolves to the report, the adapter's text files as pairs of name and content, and its weights. `base`
/// is the model's Hub id.
#[wasm_bindgen(js_name = trainResult)]
#[allow(clippy::await_holding_refcell_ref, reason = "the worker waits for each call")]
pub fn train_result(training: Handle, base: Option<String>) -> Promise {
    promise(async move {
        let training = handles::get::<RefCell<Training>>(training)?;
        let mut training = training.borrow_mut();
        // A run that was cancelled has not tried its latest update. If that fails, the one before it is given.
        _ = training.try_weights().await;
        let adapter = training.adapter().await?;
        let mut weights = Memory(Vec::new());
        adapter.write(&mut weights).await?;
        let texts = to_json(&training.text_files(&adapter, base.as_deref()));
        Ok(Array::of3(&to_json(training.report()).into(), &texts.into(), &Uint8Array::from(&weights.0[..])))
    })
}

struct Memory(Vec<u8>);

impl Sink for Memory {
    fn name(&self) -> &str {
        WEIGHTS_FILE
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let range = offset as usize..offset as usize + bytes.len();
        self.0.resize(self.0.len().max(range.end), 0);
        self.0[range].copy_from_slice(bytes);
        Ok(())
    }
}
