//! Reads a call's arguments strictly. wasm-bindgen's own conversions would make axis 0 of `"x"`, and 1 of 1.5.

use serde::de::DeserializeOwned;
use wasm_bindgen::prelude::*;
use web_sys::js_sys::{Array, ArrayIntoIter, Reflect};

use crate::wasm::{from_json, handles};
use crate::{DType, Device, Error, Gelu, Operand, Result, Tensor};

pub(super) trait Argument: Sized {
    fn expected() -> String;

    fn read(value: &JsValue) -> Option<Self>;
}

macro_rules! arguments {
    ($($type:ty: $expected:literal, |$value:ident| $read:expr;)*) => {$(
        impl Argument for $type {
            fn expected() -> String {
                $expected.into()
            }

            fn read($value: &JsValue) -> Option<Self> {
                $read
            }
        }
    )*};
}

/// A bound of a slice. One past the range of `isize` is past any edge, and so saturates.
pub(super) struct Bound(pub isize);

arguments! {
    bool: "true or false", |value| value.as_bool();
    Bound: "an integer or an infinity", |value| value.as_f64().filter(|n| n.trunc() == *n).map(|n| Bound(n as isize));
    f64: "a number", |value| value.as_f64();
    isize: "a 32-bit integer", |value| integer(value);
    usize: "a 32-bit integer from 0 on", |value| integer(value);
    u32: "a 32-bit integer from 0 on", |value| integer(value);
    u64: "an integer from 0 on", |value| integer(value);
    DType: r#""bf16", "f16", "f32" or "u32""#, |value| value.as_string()?.parse().ok();
    Gelu: r#""none" or "tanh""#, |value| match &*value.as_string()? {
        "none" => Some(Gelu::None),
        "tanh" => Some(Gelu::Tanh),
        _ => None,
    };
    Tensor: "a tensor", |value| held(value);
    Device: "a device", |value| held(value);
    Operand: "a tensor or a number", |value| value.as_f64().map(Operand::Number).or_else(|| held(value).map(Operand::Tensor));
    [usize; 2]: "a size or a pair of sizes", |value| integer(value).map(|size| [size; 2]).or_else(|| Vec::read(value)?.try_into().ok());
}

impl<T: Argument> Argument for Option<T> {
    fn expected() -> String {
        T::expected()
    }

    fn read(value: &JsValue) -> Option<Self> {
        if value.is_undefined() || value.is_null() { Some(None) } else { T::read(value).map(Some) }
    }
}

impl<T: Argument> Argument for Vec<T> {
    fn expected() -> String {
        format!("an array, each item {}", T::expected())
    }

    fn read(value: &JsValue) -> Option<Self> {
        value.dyn_ref::<Array>()?.iter().map(|item| T::read(&item)).collect()
    }
}

fn integer<T: TryFrom<i64>>(value: &JsValue) -> Option<T> {
    value.as_f64().filter(|&number| number as i64 as f64 == number).and_then(|n| T::try_from(n as i64).ok())
}

/// The package passes each of its objects as `{ handle }`.
fn held<T: Clone + 'static>(value: &JsValue) -> Option<T> {
    let handle = integer(&Reflect::get(value, &"handle".into()).ok()?)?;
    handles::get::<T>(handle).ok().map(|object| T::clone(&object))
}

fn describe(value: &JsValue) -> String {
    if let Some(number) = value.as_f64() {
        number.to_string()
    } else if let Some(flag) = value.as_bool() {
        flag.to_string()
    } else if let Some(text) = value.as_string() {
        format!("\"{text}\"")
    } else if let Some(items) = value.dyn_ref::<Array>() {
        format!("[{}]", items.iter().take(9).map(|item| describe(&item)).collect::<Vec<_>>().join(", "))
    } else if let Some(tensor) = Tensor::read(value) {
        format!("{tensor:?}")
    } else if value.is_null() {
        "null".into()
    } else {
        value.js_typeof().as_string().unwrap_or_default()
    }
}

pub(super) struct Arguments {
    op: &'static str,
    values: ArrayIntoIter,
}

impl Arguments {
    pub fn new(op: &'static str, values: Array) -> Self {
        Self { op, values: values.into_iter() }
    }

    /// The next argument, which JavaScript knows as `name`.
    pub fn next<T: Argument>(&mut self, name: &str) -> Result<T> {
        let value = self.values.next().unwrap_or_default();
        T::read(&value).ok_or_else(|| self.refuse(name, &T::expected(), &value))
    }

    fn refuse(&self, name: &str, expected: &str, value: &JsValue) -> Error {
        Error::argument(self.op, format!("`{name}` to be {expected}"), describe(value))
    }

    /// An option struct, which arrives as JSON.
    pub fn options<T: DeserializeOwned>(&mut self) -> Result<T> {
        from_json(self.op, &self.values.next().and_then(|json| json.as_string()).unwrap_or_default())
    }
}
