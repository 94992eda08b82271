//! A value of a dynamic language.

use std::fmt;

use crate::device::Device;
use crate::tensor::Tensor;

/// An argument as the caller gave it.
#[derive(Clone, Debug)]
pub enum Value {
    /// No value. The text is what the language calls that, such as `undefined`.
    Absent(&'static str),
    /// True or false.
    Bool(bool),
    /// An integer or not.
    Number(f64),
    /// A string. Options arrive as one, in JSON.
    Text(String),
    /// An array, a list or a tuple.
    List(Vec<Value>),
    /// One of our tensors.
    Tensor(Tensor),
    /// One of our devices.
    Device(Device),
    /// Something that no op takes, by the name of its type.
    Other(String),
}

/// As an error message shows it.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent(name) => f.write_str(name),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Number(number) if number.is_infinite() => {
                f.write_str(if *number < 0.0 { "-Infinity" } else { "Infinity" })
            }
            Self::Number(number) if number.abs() >= 1e21 => write!(f, "{number:e}"),
            Self::Number(number) => write!(f, "{number}"),
            Self::Text(text) => write!(f, "\"{text}\""),
            Self::List(items) => {
                let shown: Vec<_> = items.iter().take(9).map(Self::to_string).collect();
                write!(f, "[{}]", shown.join(", "))
            }
            Self::Tensor(tensor) => write!(f, "{tensor:?}"),
            Self::Device(_) => f.write_str("a device"),
            Self::Other(name) => f.write_str(name),
        }
    }
}
