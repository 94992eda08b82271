//! Reads slices of a stored weight, in the type that a device wants.

use safetensors::Dtype;

use super::read::cast_within_range;
use super::safetensors::Entry;
use super::values::storage_type;
use super::{File, SLICE, Sink};
use crate::base::{DType, Error, Result};

/// The types that stored weights may have.
pub(crate) const FLOATS: [Dtype; 4] = [Dtype::BF16, Dtype::F16, Dtype::F32, Dtype::F64];

/// A range of one tensor's bytes.
pub(crate) async fn read_bytes(
    (entry, file): (&Entry, &dyn File),
    range: std::ops::Range<u64>,
) -> Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_at(entry.offset + range.start, &mut bytes).await?;
    Ok(bytes)
}

/// `count` values from `start` on, plus `shift`, rounded once to `dtype`.
pub(crate) async fn read_as(
    found: (&Entry, &dyn File),
    start: u64,
    count: usize,
    dtype: DType,
    shift: f32,
) -> Result<Vec<u8>> {
    let (entry, file) = found;
    let size = entry.dtype.bitsize() as u64 / 8;
    let mut bytes = read_bytes(found, start * size..(start + count as u64) * size).await?;
    if storage_type(entry.dtype) != Some(dtype) {
        bytes = cast_within_range(entry.dtype, &bytes, dtype).map_err(|cause| Error::Overflow {
            message: format!("{}: in tensor {:?}, {cause}; use bf16 or f32", file.name(), entry.name),
        })?;
    }
    if shift != 0.0 {
        bytes =
            dtype.encode_all(&dtype.decode_all(&bytes).iter().map(|value| value + shift).collect::<Vec<_>>());
    }
    Ok(bytes)
}

/// Copies a range of `file` to `offset` in `sink`.
pub(crate) async fn copy_bytes(
    file: &dyn File,
    range: std::ops::Range<u64>,
    sink: &mut dyn Sink,
    offset: u64,
) -> Result<()> {
    for start in range.clone().step_by(SLICE as usize) {
        let mut bytes = vec![0; SLICE.min(range.end - start) as usize];
        file.read_at(start, &mut bytes).await?;
        sink.write_at(offset + start - range.start, &bytes)?;
    }
    Ok(())
}
