//! Reads slices of a stored weight, in the type that a device wants.

use safetensors::Dtype;

use super::read::cast_within_range;
use super::safetensors::Entry;
use super::values::{PIECE_BYTES, storage_type};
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

/// `count` values from `start` on, rounded once to `dtype`.
pub(crate) async fn read_as(
    found: (&Entry, &dyn File),
    start: u64,
    count: usize,
    dtype: DType,
) -> Result<Vec<u8>> {
    let mut bytes = vec![0; count * dtype.size()];
    read_into(found, start, dtype, &mut bytes).await?;
    Ok(bytes)
}

/// As [`read_as`], for as many values as fill `into`. Those that have the type already are read straight there.
pub(crate) async fn read_into(
    found: (&Entry, &dyn File),
    start: u64,
    dtype: DType,
    into: &mut [u8],
) -> Result<()> {
    let (entry, file) = found;
    let size = entry.dtype.bitsize() / 8;
    let first = start * size as u64;
    if storage_type(entry.dtype) == Some(dtype) {
        return file.read_at(entry.offset + first, into).await;
    }
    let stored = read_bytes(found, first..first + (into.len() / dtype.size() * size) as u64).await?;
    for (from, to) in stored.chunks(PIECE_BYTES).zip(into.chunks_mut(PIECE_BYTES / size * dtype.size())) {
        let cast = cast_within_range(entry.dtype, from, dtype).map_err(|cause| Error::Overflow {
            message: format!("{}: in tensor {:?}, {cause}; use bf16 or f32", file.name(), entry.name),
        })?;
        to.copy_from_slice(&cast);
    }
    Ok(())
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
