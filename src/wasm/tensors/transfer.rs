//! Moves values between typed arrays and the device in slices, since wasm memory never shrinks.

use wasm_bindgen::prelude::*;
use web_sys::js_sys::{Array, Promise, Uint8Array};

use super::arguments::arguments_of;
use crate::base::layout::checked_len;
use crate::wasm::handles::{self, Handle, hold};
use crate::wasm::promise;
use crate::{DType, Device, Error, Result, Tensor};

const SLICE_VALUES: usize = 1 << 20;

/// A tensor of the values in `bytes`. The arguments are its device, type and shape, and their type.
#[wasm_bindgen]
pub fn upload(bytes: &Uint8Array, arguments: Array) -> Result<Handle> {
    const OP: &str = "tensor";
    let mut rest = arguments_of(OP, &arguments);
    let device: Device = rest.next("this")?;
    let dtype: DType = rest.next("dtype")?;
    let shape: Vec<usize> = rest.next("shape")?;
    let given: DType = rest.next("dtype")?;
    let len = checked_len(OP, &shape)?;
    let count = bytes.length() as usize / given.size();
    if count != len {
        return Err(Error::shape(OP, format!("{len} values for shape {shape:?}"), count));
    }
    let tensor = Tensor::empty(OP, &device, &shape, dtype)?;
    for at in (0..len).step_by(SLICE_VALUES) {
        let [start, end] = [at, len.min(at + SLICE_VALUES)].map(|at| (at * given.size()) as u32);
        tensor.write(at, &bytes.subarray(start, end).to_vec(), given)?;
    }
    Ok(hold(tensor))
}

/// Fills `into` with a tensor's stored bits, or with its values as f32.
#[wasm_bindgen]
pub fn download(tensor: Handle, into: Uint8Array, widen: bool) -> Promise {
    promise(async move {
        let tensor = handles::get::<Tensor>(tensor)?;
        let len = tensor.numel();
        let dtype = tensor.dtype();
        let values = if len > SLICE_VALUES { tensor.snapshot("read")? } else { tensor.detach() };
        let values = values.reshape(&[len])?;
        let mut offset = 0;
        // An empty tensor is read once too, for what the device has to report.
        for at in (0..len.max(1)).step_by(SLICE_VALUES) {
            let mut bytes = values.narrow(0, at, SLICE_VALUES.min(len - at)).to_bytes().await?;
            if widen && dtype != DType::F32 {
                bytes = DType::F32.encode_all(&dtype.decode_all(&bytes));
            }
            into.subarray(offset, offset + bytes.len() as u32).copy_from(&bytes);
            offset += bytes.len() as u32;
        }
        Ok(JsValue::UNDEFINED)
    })
}

/// A tensor's values as text.
#[wasm_bindgen]
pub fn format(tensor: Handle) -> Promise {
    promise(async move { handles::get::<Tensor>(tensor)?.format().await })
}
