//! The ops that give tensors. The table of them is in `bindings`.

use wasm_bindgen::prelude::*;
use web_sys::js_sys::Array;

use super::arguments::values;
use crate::wasm::handles::{self, Handle, hold};
use crate::{Result, Tensor, bindings};

/// Runs a method of the tensor that is the first argument.
#[wasm_bindgen]
pub fn apply(op: &str, arguments: Array) -> Result<Handle> {
    bindings::apply(&snake_case(op), values(&arguments)).map(hold)
}

/// As `apply`, for the methods that give several tensors, or none.
#[wasm_bindgen(js_name = applyForList)]
pub fn apply_for_list(op: &str, arguments: Array) -> Result<Vec<Handle>> {
    Ok(bindings::apply_for_list(&snake_case(op), values(&arguments))?.into_iter().map(hold).collect())
}

/// Makes a tensor on the device that is the first argument.
#[wasm_bindgen]
pub fn create(op: &str, arguments: Array) -> Result<Handle> {
    bindings::create(&snake_case(op), values(&arguments)).map(hold)
}

/// The one op of a device that gives two tensors.
#[wasm_bindgen(js_name = ropeTables)]
pub fn rope_tables(arguments: Array) -> Result<Vec<Handle>> {
    let (cos, sin) = bindings::rope_tables(values(&arguments))?;
    Ok(vec![hold(cos), hold(sin)])
}

/// A tensor's type as its place in `DType::ALL`, whether it needs a gradient, and then its shape.
#[wasm_bindgen]
pub fn describe(tensor: Handle) -> Result<Vec<usize>> {
    let tensor = handles::get::<Tensor>(tensor)?;
    Ok([&[tensor.dtype() as usize, tensor.requires_grad().into()], tensor.shape()].concat())
}

fn snake_case(name: &str) -> String {
    let mut snake = String::with_capacity(name.len() + 4);
    for letter in name.chars() {
        if letter.is_ascii_uppercase() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}
