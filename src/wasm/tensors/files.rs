//! Reads and writes tensor files through JavaScript.

use wasm_bindgen::prelude::*;
use web_sys::js_sys::{Array, Function, Promise, Uint8Array};

use super::arguments::arguments_of;
use super::autograd::{hand_over, take_over};
use crate::formats::Sink;
use crate::formats::write::save_to;
use crate::wasm::handles::{self, Handle, hold};
use crate::wasm::reader::{Bytes, Reader};
use crate::wasm::{promise, promise_nothing, thrown, to_json};
use crate::{Device, Result, TensorFile};

/// Hands each piece of a file to `put(offset, bytes)`.
struct Writer {
    name: String,
    put: Function,
}

impl Sink for Writer {
    fn name(&self) -> &str {
        &self.name
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let offset = offset as f64;
        let bytes = Uint8Array::from(bytes);
        self.put.call2(&JsValue::NULL, &offset.into(), &bytes).map(drop).map_err(thrown)
    }
}

/// Resolves to a tensor file's handle.
#[wasm_bindgen(js_name = openFile)]
pub fn open_file(bytes: Bytes) -> Promise {
    promise(async { TensorFile::new(Box::new(Reader::from(bytes))).await.map(hold) })
}

/// A file's names and metadata, as JSON.
#[wasm_bindgen(js_name = fileHeader)]
pub fn file_header(file: Handle) -> Result<String> {
    let file = handles::get::<TensorFile>(file)?;
    Ok(to_json(&(file.names().collect::<Vec<_>>(), file.metadata())))
}

/// Resolves to pairs of a name and a handle: of the tensor that is named, or else of all.
#[wasm_bindgen]
pub fn load(file: Handle, device: Handle, name: Option<String>) -> Promise {
    promise(async move {
        let file = handles::get::<TensorFile>(file)?;
        let device = handles::get::<Device>(device)?;
        Ok(hand_over(match name {
            Some(name) => vec![(name.clone(), file.load(&device, &name).await?)],
            None => file.load_all(&device).await?,
        }))
    })
}

/// The arguments are the array of the named tensors, and the metadata. The file has their values at the call.
#[wasm_bindgen]
pub fn save(name: String, put: Function, names: Array, arguments: Array) -> Promise {
    promise_nothing(async move {
        let mut rest = arguments_of("save", &arguments);
        let mut tensors = take_over(&names, rest.next("tensors")?);
        for (_, tensor) in &mut tensors {
            *tensor = tensor.snapshot("save")?;
        }
        save_to(&mut Writer { name, put }, &tensors, &rest.options()?).await
    })
}

/// Resolves to a report. `report(done, total)` hears of each slice.
#[wasm_bindgen]
pub fn inspect(file: Handle, report: Function) -> Promise {
    promise(async move {
        let on_read = |done: u64, total: u64| {
            report
                .call2(&JsValue::NULL, &(done as f64).into(), &(total as f64).into())
                .map(drop)
                .map_err(thrown)
        };
        Ok(to_json(&handles::get::<TensorFile>(file)?.inspect(&on_read).await?))
    })
}

/// Resolves to a report. The one argument is the type, if any.
#[wasm_bindgen]
pub fn convert(file: Handle, name: String, put: Function, arguments: Array) -> Promise {
    promise(async move {
        let file = handles::get::<TensorFile>(file)?;
        let dtype = arguments_of("convert", &arguments).next("dtype")?;
        Ok(to_json(&file.convert(&mut Writer { name, put }, dtype).await?))
    })
}
