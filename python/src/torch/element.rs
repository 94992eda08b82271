//! PyTorch's types, and how the device stores them.

use brainfloat::arrays::{Array, Arrays, Input};
use brainfloat::{DType, Error, Result};

/// A type that the device has. All the integers, and booleans, are stored as i32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F32,
    BF16,
    F16,
    I64,
    Bool,
    I32,
    I16,
    I8,
    U8,
}

impl Element {
    /// With their names in PyTorch, the most common first.
    pub const ALL: [(Self, &str); 9] = [
        (Self::BF16, "bfloat16"),
        (Self::F32, "float32"),
        (Self::I64, "int64"),
        (Self::Bool, "bool"),
        (Self::F16, "float16"),
        (Self::I32, "int32"),
        (Self::I16, "int16"),
        (Self::I8, "int8"),
        (Self::U8, "uint8"),
    ];

    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::BF16 => DType::BF16,
            Self::F16 => DType::F16,
            _ => DType::I32,
        }
    }

    /// What ops on it compute in.
    pub fn domain(self) -> DType {
        if self.dtype().is_float() { DType::F32 } else { DType::I32 }
    }

    /// The bytes of one value in PyTorch.
    pub fn size(self) -> usize {
        match self {
            Self::I64 => 8,
            Self::F32 | Self::I32 => 4,
            Self::BF16 | Self::F16 | Self::I16 => 2,
            Self::Bool | Self::I8 | Self::U8 => 1,
        }
    }

    /// Values in PyTorch's bytes, as the device stores them. `None` if they are that already.
    pub fn encode(self, bytes: &[u8]) -> Result<Option<Vec<u8>>> {
        fn each<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> i64) -> Result<Option<Vec<u8>>> {
            let narrow = |&chunk: &[u8; N]| match i32::try_from(value(chunk)) {
                Ok(value) => Ok(value.to_le_bytes()),
                Err(_) => Err(Error::Overflow {
                    message: format!(
                        "the int64 {} does not fit the 32 bits that the device stores it in; keep it on the CPU",
                        value(chunk)
                    ),
                }),
            };
            Ok(Some(bytes.as_chunks().0.iter().map(narrow).collect::<Result<Vec<_>>>()?.into_flattened()))
        }
        match self {
            Self::F32 | Self::BF16 | Self::F16 | Self::I32 => Ok(None),
            Self::I64 => each(bytes, i64::from_le_bytes),
            Self::I16 => each(bytes, |chunk| i16::from_le_bytes(chunk).into()),
            Self::I8 => each(bytes, |chunk| i8::from_le_bytes(chunk).into()),
            Self::U8 | Self::Bool => each(bytes, |[byte]| byte.into()),
        }
    }

    /// The reverse of `encode`.
    pub fn decode(self, stored: Vec<u8>) -> Vec<u8> {
        if self.size() == self.dtype().size() {
            return stored;
        }
        let wide = stored.as_chunks().0.iter().map(|&word| i64::from(i32::from_le_bytes(word)).to_le_bytes());
        wide.flat_map(|bytes| bytes.into_iter().take(self.size())).collect()
    }

    /// Brings i32 results into this type's range as PyTorch does: small integers wrap, and booleans are "not zero".
    pub fn wrap(self, arrays: &Arrays, array: Array) -> Result<Array> {
        let apply = |op, array, number| {
            arrays.map(op, DType::I32, DType::I32, &[Input::Array(array), Input::Number(number)])
        };
        let signed = |array, half: f64| {
            apply("Sub", apply("Xor", apply("And", array, 2.0 * half - 1.0)?, half)?, half)
        };
        match self {
            Self::Bool => apply("Ne", array, 0.0),
            Self::U8 => apply("And", array, 255.0),
            Self::I8 => signed(array, 128.0),
            Self::I16 => signed(array, 32_768.0),
            _ => Ok(array),
        }
    }
}
