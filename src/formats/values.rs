//! The types that files hold, which are more than a device stores, and their values.

use half::{bf16, f16};
use safetensors::Dtype;

use crate::base::DType;

/// So many bytes, once decoded, still fit in the processor's cache.
pub(super) const PIECE_BYTES: usize = 4096;

/// How files name a storage type.
pub(crate) fn file_type(dtype: DType) -> Dtype {
    match dtype {
        DType::BF16 => Dtype::BF16,
        DType::F16 => Dtype::F16,
        DType::F32 => Dtype::F32,
        DType::U32 => Dtype::U32,
        DType::I32 => Dtype::I32,
    }
}

/// The storage type that has the same bits, if there is one. How signed integers are stored depends on their values.
pub(crate) fn storage_type(dtype: Dtype) -> Option<DType> {
    DType::ALL.into_iter().find(|&stored| stored != DType::I32 && file_type(stored) == dtype)
}

/// How reports and messages name a type.
pub(super) fn type_name(dtype: Dtype) -> String {
    dtype.to_string().to_ascii_lowercase()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Float,
    /// Booleans too.
    Integer,
    /// Complex numbers, and floats narrower than a byte. They can only be copied.
    Opaque,
}

pub(super) fn kind(dtype: Dtype) -> Kind {
    use Dtype::*;
    match dtype {
        BF16 | F16 | F32 | F64 | F8_E4M3 | F8_E5M2 | F8_E4M3FNUZ | F8_E5M2FNUZ | F8_E8M0 => Kind::Float,
        BOOL | U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64 => Kind::Integer,
        _ => Kind::Opaque,
    }
}

pub(super) fn is_float8(dtype: Dtype) -> bool {
    kind(dtype) == Kind::Float && dtype.bitsize() == 8
}

/// The values in little-endian `bytes`, exact but for integers past 2^53. An opaque type has none.
pub(super) fn decode(dtype: Dtype, bytes: &[u8]) -> Vec<f64> {
    fn each<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f64) -> Vec<f64> {
        bytes.as_chunks().0.iter().map(|&chunk| value(chunk)).collect()
    }
    let fnuz = |byte, mantissa, bias| if byte == 0x80 { f64::NAN } else { float8(byte, mantissa, bias) };
    match dtype {
        Dtype::BF16 => each(bytes, |[low, high]| f32::from_le_bytes([0, 0, low, high]).into()),
        Dtype::F16 => each(bytes, |b| f16::from_le_bytes(b).to_f32().into()),
        Dtype::F32 => each(bytes, |b| f32::from_le_bytes(b).into()),
        Dtype::F64 => each(bytes, f64::from_le_bytes),
        Dtype::F8_E4M3 => each(bytes, |[b]| if b & 0x7F == 0x7F { f64::NAN } else { float8(b, 3, 7) }),
        Dtype::F8_E5M2 => each(bytes, |[b]| f16::from_le_bytes([0, b]).to_f32().into()),
        Dtype::F8_E4M3FNUZ => each(bytes, |[b]| fnuz(b, 3, 8)),
        Dtype::F8_E5M2FNUZ => each(bytes, |[b]| fnuz(b, 2, 16)),
        Dtype::F8_E8M0 => each(bytes, |[b]| if b == 0xFF { f64::NAN } else { two_to(i32::from(b) - 127) }),
        Dtype::BOOL => each(bytes, |[b]| (b != 0).into()),
        Dtype::U8 => each(bytes, |[b]| b.into()),
        Dtype::U16 => each(bytes, |b| u16::from_le_bytes(b).into()),
        Dtype::U32 => each(bytes, |b| u32::from_le_bytes(b).into()),
        Dtype::U64 => each(bytes, |b| u64::from_le_bytes(b) as f64),
        Dtype::I8 => each(bytes, |b| i8::from_le_bytes(b).into()),
        Dtype::I16 => each(bytes, |b| i16::from_le_bytes(b).into()),
        Dtype::I32 => each(bytes, |b| i32::from_le_bytes(b).into()),
        Dtype::I64 => each(bytes, |b| i64::from_le_bytes(b) as f64),
        _ => Vec::new(),
    }
}

/// A finite 8-bit float with a sign and `mantissa` bits of fraction.
fn float8(byte: u8, mantissa: i32, bias: i32) -> f64 {
    let exponent = i32::from(byte & 0x7F) >> mantissa;
    let fraction = i32::from(byte) % (1 << mantissa);
    let significand = fraction + (exponent.min(1) << mantissa);
    let size = f64::from(significand) * two_to(exponent.max(1) - bias - mantissa);
    if byte < 0x80 { size } else { -size }
}

fn two_to(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The values in `bytes` as `to`, each rounded once, to nearest even.
pub(super) fn cast(from: Dtype, bytes: &[u8], to: DType) -> Vec<u8> {
    fn each<const N: usize>(values: Vec<f64>, bytes: impl Fn(f64) -> [u8; N]) -> Vec<u8> {
        values.into_iter().map(bytes).collect::<Vec<_>>().into_flattened()
    }
    match (from, to) {
        // By way of f64, a signalling NaN would change.
        (Dtype::BF16, DType::F32) => to.encode_all(&DType::BF16.decode_all(bytes)),
        (_, DType::BF16) => each(decode(from, bytes), |x| bf16::from_f32(to_odd(x)).to_le_bytes()),
        (_, DType::F16) => each(decode(from, bytes), |x| f16::from_f32(to_odd(x)).to_le_bytes()),
        (_, DType::F32) => each(decode(from, bytes), |x| (x as f32).to_le_bytes()),
        (_, DType::U32) => each(decode(from, bytes), |x| (x as u32).to_le_bytes()),
        (_, DType::I32) => each(decode(from, bytes), |x| (x as i32).to_le_bytes()),
    }
}

/// Truncates, and sets the last bit if that lost anything. Rounding this to a narrower type gives what rounding
/// `value` itself would; `half`'s own `from_f64` ignores the low bits that can decide a tie.
fn to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let size = value.abs();
    let rounded = f64::from(nearest).abs();
    let up = rounded > size;
    let down = rounded < size;
    f32::from_bits((nearest.to_bits() - u32::from(up)) | u32::from(up || down))
}
