//! Reads a call's arguments strictly. A language's own conversions would make axis 0 of `"x"`, and 1 of 1.5.

use serde::de::DeserializeOwned;

use super::{Value, from_json};
use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::ops::{Axes, Gelu, Interpolation, Operand, Padding};
use crate::tensor::Tensor;

/// A type that an op can take.
pub trait Argument: Sized {
    /// What an error says that the argument has to be.
    fn expected() -> String;

    /// `None` if `value` is something else.
    fn read(value: &Value) -> Option<Self>;
}

macro_rules! arguments {
    ($($type:ty: $expected:literal { $($pattern:pat => $read:expr),+ })*) => {$(
        impl Argument for $type {
            fn expected() -> String {
                $expected.into()
            }

            fn read(value: &Value) -> Option<Self> {
                match value {
                    $($pattern => $read,)+
                    _ => None,
                }
            }
        }
    )*};
}

/// A bound of a slice. One past the range of `isize` is past any edge, and so saturates.
pub(super) struct Bound(pub isize);

/// The bits of a u32 or of an i32.
pub(super) struct Label(pub u32);

arguments! {
    bool: "true or false" { &Value::Bool(flag) => Some(flag) }
    f64: "a number" { &Value::Number(n) => Some(n) }
    isize: "a 32-bit integer" { &Value::Number(n) => integer::<i32>(n).map(|n| n as isize) }
    usize: "a 32-bit integer from 0 on" { &Value::Number(n) => integer::<u32>(n).map(|n| n as usize) }
    u32: "a 32-bit integer from 0 on" { &Value::Number(n) => integer(n) }
    u64: "an integer from 0 on" { &Value::Number(n) => integer(n) }
    Bound: "an integer or an infinity" { &Value::Number(n) => (n.trunc() == n).then_some(Bound(n as isize)) }
    DType: r#""bf16", "f16", "f32", "u32" or "i32""# { Value::Text(name) => name.parse().ok() }
    Gelu: r#""none" or "tanh""# {
        Value::Text(name) => match &**name {
            "none" => Some(Gelu::None),
            "tanh" => Some(Gelu::Tanh),
            _ => None,
        }
    }
    Label: "a 32-bit integer" { &Value::Number(n) => integer(n).or(integer::<i32>(n).map(|n| n as u32)).map(Label) }
    Axes: "a 32-bit integer, or an array of them" {
        Value::Absent(_) => Some(None.into()),
        axis @ Value::Number(_) => isize::read(axis).map(Axes::from),
        axes @ Value::List(_) => Vec::read(axes).map(|axes| axes[..].into())
    }
    Padding: r#"a number, "reflect", "replicate" or "circular""# {
        &Value::Number(value) => Some(Padding::Constant(value)),
        Value::Text(name) => match &**name {
            "reflect" => Some(Padding::Reflect),
            "replicate" => Some(Padding::Replicate),
            "circular" => Some(Padding::Circular),
            _ => None,
        }
    }
    Interpolation: r#""nearest", "nearest-exact", "linear" or "cubic""# {
        Value::Text(name) => match &**name {
            "nearest" => Some(Interpolation::Nearest),
            "nearest-exact" => Some(Interpolation::NearestExact),
            "linear" | "bilinear" | "trilinear" => Some(Interpolation::Linear),
            "cubic" | "bicubic" => Some(Interpolation::Cubic),
            _ => None,
        }
    }
    [Tensor; 2]: "a pair of tensors" { pair @ Value::List(_) => Vec::read(pair)?.try_into().ok() }
    Tensor: "a tensor" { Value::Tensor(tensor) => Some(tensor.clone()) }
    Device: "a device" { Value::Device(device) => Some(device.clone()) }
    Operand: "a tensor or a number" {
        &Value::Number(n) => Some(Operand::Number(n)),
        Value::Tensor(tensor) => Some(Operand::Tensor(tensor.clone()))
    }
    [usize; 2]: "a size or a pair of sizes" {
        size @ Value::Number(_) => usize::read(size).map(|size| [size; 2]),
        pair @ Value::List(_) => Vec::read(pair)?.try_into().ok()
    }
}

impl<T: Argument> Argument for Option<T> {
    fn expected() -> String {
        T::expected()
    }

    fn read(value: &Value) -> Option<Self> {
        if matches!(value, Value::Absent(_)) { Some(None) } else { T::read(value).map(Some) }
    }
}

impl<T: Argument> Argument for Vec<T> {
    fn expected() -> String {
        format!("an array, each item {}", T::expected())
    }

    fn read(value: &Value) -> Option<Self> {
        let Value::List(items) = value else { return None };
        items.iter().map(T::read).collect()
    }
}

fn integer<T: TryFrom<i64>>(number: f64) -> Option<T> {
    let whole = number as i64;
    if whole as f64 == number { T::try_from(whole).ok() } else { None }
}

/// The arguments of one call that have not been read yet.
pub struct Arguments {
    op: &'static str,
    values: std::vec::IntoIter<Value>,
}

impl Arguments {
    /// Errors will name `op`.
    pub fn new(op: &'static str, values: Vec<Value>) -> Self {
        Self { op, values: values.into_iter() }
    }

    /// The next argument, which errors call `name`.
    pub fn next<T: Argument>(&mut self, name: &str) -> Result<T> {
        let value = self.values.next().unwrap_or(Value::Absent("undefined"));
        T::read(&value)
            .ok_or_else(|| Error::argument(self.op, format!("`{name}` to be {}", T::expected()), value))
    }

    /// An option struct, which arrives as JSON.
    pub fn options<T: DeserializeOwned>(&mut self) -> Result<T> {
        match self.values.next() {
            Some(Value::Text(json)) => from_json(self.op, &json),
            _ => from_json(self.op, "{}"),
        }
    }
}
