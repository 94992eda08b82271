//! Adapters and fine-tuning.

use std::cell::RefCell;

use wasm_bindgen::prelude::*;
use web_sys::js_sys::{Array, Promise, Uint8Array};

use super::source::Folder;
use crate::formats::Sink;
use crate::models::{AdapterFiles, WEIGHTS_FILE};
use crate::wasm::handles::{self, Handle, hold};
use crate::wasm::{from_json, promise, to_json};
use crate::{Dataset, Model, Result, Training};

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
pub fn dataset(name: &str, content: &[u8]) -> Result<Handle> {
    Dataset::parse(name, content).map(hold)
}

/// Starts a run.
#[wasm_bindgen]
pub fn finetune(model: Handle, data: Handle, validation: Option<Handle>, options: &str) -> Result<Handle> {
    let (data, validation) = (handles::get(data)?, validation.map(handles::get).transpose()?);
    let (model, options) = (handles::get::<Model>(model)?, from_json("finetune", options)?);
    model.finetune(&data, validation.as_deref(), &options).map(RefCell::new).map(hold)
}

/// Resolves to the next step, or to null after the last.
#[wasm_bindgen(js_name = trainStep)]
#[allow(clippy::await_holding_refcell_ref, reason = "the worker waits for each call")]
pub fn train_step(training: Handle) -> Promise {
    promise(
        async move { Ok(to_json(&handles::get::<RefCell<Training>>(training)?.borrow_mut().next().await?)) },
    )
}

/// Resolves to the report, and the contents of the adapter's two files. `base` is the model's Hub id.
#[wasm_bindgen(js_name = trainResult)]
#[allow(clippy::await_holding_refcell_ref, reason = "the worker waits for each call")]
pub fn train_result(training: Handle, base: Option<String>) -> Promise {
    promise(async move {
        let training = handles::get::<RefCell<Training>>(training)?;
        let (training, mut weights) = (training.borrow(), Memory(Vec::new()));
        let adapter = training.adapter().await?;
        adapter.write(&mut weights).await?;
        let report = to_json(training.report());
        let (_, config) = training.text_files(&adapter, base.as_deref()).pop().unwrap_or_default();
        Ok(Array::of3(&report.into(), &config.into(), &Uint8Array::from(&weights.0[..])))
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
