//! Brings a call's arguments over from JavaScript.

use wasm_bindgen::prelude::*;
use web_sys::js_sys::{Array, Reflect};

use crate::bindings::{Arguments, Value};
use crate::wasm::handles;
use crate::{Device, Tensor};

/// The deepest argument is a list of numbers or tensors. One level more lets an error show what came instead.
const MAX_DEPTH: usize = 3;

pub(super) fn arguments_of(op: &'static str, arguments: &Array) -> Arguments {
    Arguments::new(op, values(arguments))
}

pub(super) fn values(array: &Array) -> Vec<Value> {
    items(array, 1)
}

fn items(array: &Array, depth: usize) -> Vec<Value> {
    array.iter().map(|item| value(&item, depth)).collect()
}

fn value(js: &JsValue, depth: usize) -> Value {
    if let Some(number) = js.as_f64() {
        Value::Number(number)
    } else if js.is_undefined() {
        Value::Absent("undefined")
    } else if js.is_null() {
        Value::Absent("null")
    } else if let Some(flag) = js.as_bool() {
        Value::Bool(flag)
    } else if let Some(text) = js.as_string() {
        Value::Text(text)
    } else if let Some(array) = js.dyn_ref::<Array>().filter(|_| depth < MAX_DEPTH) {
        Value::List(items(array, depth + 1))
    } else {
        held(js).unwrap_or_else(|| Value::Other(js.js_typeof().as_string().unwrap_or_default()))
    }
}

/// The package passes each of its objects as `{ handle }`.
fn held(js: &JsValue) -> Option<Value> {
    let handle = Reflect::get(js, &"handle".into()).ok()?.as_f64()?;
    let handle = Some(handle as u32).filter(|&whole| f64::from(whole) == handle)?;
    match handles::get::<Tensor>(handle) {
        Ok(tensor) => Some(Value::Tensor(Tensor::clone(&tensor))),
        Err(_) => Some(Value::Device(Device::clone(&*handles::get(handle).ok()?))),
    }
}
