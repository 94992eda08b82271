//! Storage types, and rounding to them on the host.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

use crate::base::{Error, Result};

/// How a tensor's values are stored. Arithmetic on floats is always done in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// bfloat16: f32's range with 8 bits of precision, two to a word.
    BF16,
    /// IEEE half precision: 11 bits of precision up to 65,504, two to a word.
    F16,
    /// IEEE single precision.
    F32,
    /// Indices, and the results of comparisons.
    U32,
    /// Signed integers. A result that does not fit is an error, and never wraps.
    I32,
}

impl DType {
    pub(crate) const ALL: [Self; 5] = [Self::BF16, Self::F16, Self::F32, Self::U32, Self::I32];
    pub(crate) const FLOATS: [Self; 3] = [Self::BF16, Self::F16, Self::F32];

    /// The bytes that one value takes.
    pub const fn size(self) -> usize {
        if self.is_packed() { 2 } else { 4 }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        !matches!(self, Self::U32 | Self::I32)
    }

    /// The type that values of this one are computed in.
    pub(crate) const fn domain(self) -> Self {
        if self.is_float() { Self::F32 } else { self }
    }

    /// The type that arithmetic on this one gives: u32 has none of its own.
    pub(crate) const fn arithmetic(self) -> Self {
        if self.is_float() { self } else { Self::I32 }
    }

    /// The stored bits of `value`, rounded if this is a float type. An integer type must hold it exactly.
    pub(crate) fn bits_of(self, value: f64) -> Option<u32> {
        match self {
            Self::U32 => (f64::from(value as u32) == value).then_some(value as u32),
            Self::I32 => (f64::from(value as i32) == value).then_some(value as i32 as u32),
            _ => Some(self.encode(value as f32)),
        }
    }

    pub(crate) fn expect_float(self, op: &'static str) -> Result<()> {
        if self.is_float() { Ok(()) } else { Err(Error::dtype(op, "bf16, f16 or f32", self)) }
    }

    pub(crate) const fn is_packed(self) -> bool {
        matches!(self, Self::BF16 | Self::F16)
    }

    /// The type of an op's result: mixed floats give f32, and an integer never promotes a float.
    pub(crate) fn promote(self, other: Self) -> Self {
        match (self, other) {
            (Self::U32, other) | (other, Self::U32) => other,
            (Self::I32, other) | (other, Self::I32) => other,
            _ if self == other => self,
            _ => Self::F32,
        }
    }

    /// The stored bits of `value`: nearest, ties to even. Integers truncate and saturate.
    pub(crate) fn encode(self, value: f32) -> u32 {
        match self {
            Self::BF16 => bf16::from_f32(value).to_bits().into(),
            Self::F16 => f16::from_f32(value).to_bits().into(),
            Self::F32 => value.to_bits(),
            Self::U32 => value as u32,
            Self::I32 => value as i32 as u32,
        }
    }

    /// The value of stored bits.
    #[inline(always)]
    pub(crate) fn decode(self, bits: u32) -> f32 {
        match self {
            Self::BF16 => f32::from_bits(bits << 16),
            Self::F16 => f16::from_bits(bits as u16).to_f32(),
            Self::F32 => f32::from_bits(bits),
            Self::U32 => bits as f32,
            Self::I32 => bits as i32 as f32,
        }
    }

    /// `value` as it reads after being stored.
    pub(crate) fn round(self, value: f32) -> f32 {
        self.decode(self.encode(value))
    }

    /// The little-endian bytes of `values` once stored.
    pub(crate) fn encode_all(self, values: &[f32]) -> Vec<u8> {
        let values = values.iter();
        if self.is_packed() {
            values
                .map(|&value| (self.encode(value) as u16).to_le_bytes())
                .collect::<Vec<_>>()
                .into_flattened()
        } else {
            values.map(|&value| self.encode(value).to_le_bytes()).collect::<Vec<_>>().into_flattened()
        }
    }

    /// The stored bits of each value in little-endian `bytes`, which need no alignment.
    pub(crate) fn unpack(self, bytes: &[u8]) -> Vec<u32> {
        if self.is_packed() {
            bytes.as_chunks().0.iter().map(|&half| u16::from_le_bytes(half).into()).collect()
        } else {
            bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
        }
    }

    /// The values in little-endian `bytes`.
    pub(crate) fn decode_all(self, bytes: &[u8]) -> Vec<f32> {
        self.unpack(bytes).into_iter().map(|bits| self.decode(bits)).collect()
    }

    fn name(self) -> &'static str {
        match self {
            Self::BF16 => "bf16",
            Self::F16 => "f16",
            Self::F32 => "f32",
            Self::U32 => "u32",
            Self::I32 => "i32",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|dtype| dtype.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::argument("dtype", "bf16, f16, f32, u32 or i32", format!("{name:?}")))
    }
}

/// Integers in the order of the floats. The two zeros are equal, and NaN is above everything.
#[inline(always)]
pub(crate) fn ordered(value: f32) -> u32 {
    const SIGN: u32 = 1 << 31;
    let size = value.to_bits() & !SIGN;
    match (value.is_nan(), value.is_sign_negative()) {
        (true, _) => u32::MAX,
        (_, true) => SIGN - size,
        (_, false) => SIGN + size,
    }
}
