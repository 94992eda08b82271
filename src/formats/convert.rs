//! Copies a file into another type or format, without a device.

use serde::Serialize;

use super::fortran::tiles;
use super::read::slices;
use super::safetensors::Entry;
use super::scales::scaled_weights;
use super::values::{Kind, PIECE_BYTES, cast, decode, file_type, is_float8, kind};
use super::write::{Format, begin};
use super::{Metadata, SLICE, Sink, TensorFile};
use crate::base::{DType, Error, Result};

/// What a conversion did, and what it lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Conversion {
    /// How many tensors changed their type.
    pub converted: usize,
    /// How many tensors kept their type and every bit.
    pub kept: usize,
    /// Zero, since a value that would become infinite is an [`Error::Overflow`].
    pub overflowed: u64,
    /// How many values that were not zero became zero.
    pub flushed_to_zero: u64,
    /// Whether the input had metadata and the output is an npy, which holds none.
    pub metadata_dropped: bool,
}

impl TensorFile {
    /// Writes this file to `sink`, with its floats as `dtype` if there is one.
    pub(crate) async fn convert(&self, sink: &mut dyn Sink, dtype: Option<DType>) -> Result<Conversion> {
        let changes = match dtype {
            Some(dtype) => self.changes(dtype)?,
            None => vec![None; self.entries.len()],
        };
        let declared: Vec<_> = (self.entries.iter().zip(&changes))
            .map(|(entry, to)| (&*entry.name, to.map_or(entry.dtype, file_type), &*entry.shape))
            .collect();
        let metadata_dropped = Format::of(sink)? == Format::Npy && !self.metadata().is_empty();
        let metadata = if metadata_dropped { &Metadata::new() } else { self.metadata() };
        let offsets = begin(sink, &declared, metadata)?;

        let mut report = Conversion { metadata_dropped, ..Conversion::default() };
        for ((entry, to), offset) in self.entries.iter().zip(changes).zip(offsets) {
            *(if to.is_some() { &mut report.converted } else { &mut report.kept }) += 1;
            let bits = to.map_or(entry.dtype, file_type).bitsize() as u64;
            let put = |at: u64, bytes: &[u8]| match to {
                Some(to) => {
                    sink.write_at(offset + at * bits / 8, &self.round(entry, bytes, to, &mut report)?)
                }
                None => sink.write_at(offset + at * bits / 8, bytes),
            };
            self.for_each_run(entry, put).await?;
        }
        Ok(report)
    }

    /// For each tensor, `dtype` if it is to become that.
    ///
    /// Scales are never applied: whether they multiply or divide, and over which blocks, is not in the file.
    fn changes(&self, dtype: DType) -> Result<Vec<Option<DType>>> {
        dtype.expect_float("convert")?;
        let change = |(entry, scaled): (&Entry, Option<&Entry>)| match scaled {
            Some(weight) if is_float8(weight.dtype) => {
                let cause = format!(
                    "the fp8 tensor {:?} is scaled by {:?}, and would be wrong in {dtype} without it; \
                     dequantise the file with the tool that made it, or keep its types",
                    weight.name, entry.name
                );
                Err(Error::unsupported(self.name(), cause))
            }
            // Its weight keeps every bit, so the scale does too.
            Some(_) => Ok(None),
            None => {
                Ok((kind(entry.dtype) == Kind::Float && entry.dtype != file_type(dtype)).then_some(dtype))
            }
        };
        self.entries.iter().zip(scaled_weights(&self.entries)).map(change).collect()
    }

    /// Rounds some of `entry`'s values, and counts those that become zero. One that overflows is an error.
    fn round(&self, entry: &Entry, bytes: &[u8], to: DType, report: &mut Conversion) -> Result<Vec<u8>> {
        let mut result = Vec::new();
        for piece in bytes.chunks(PIECE_BYTES) {
            let rounded = cast(entry.dtype, piece, to);
            for (old, new) in decode(entry.dtype, piece).into_iter().zip(decode(file_type(to), &rounded)) {
                if old.is_finite() & new.is_infinite() {
                    return Err(self.overflow(entry, old, to));
                }
                report.flushed_to_zero += u64::from((old != 0.0) & (new == 0.0));
            }
            result.extend(rounded);
        }
        Ok(result)
    }

    fn overflow(&self, entry: &Entry, value: f64, to: DType) -> Error {
        let holds = |dtype: &DType| dtype.round(value as f32).is_finite();
        let way_out = match [DType::BF16, DType::F32].into_iter().find(holds) {
            Some(wider) => format!("convert it to {wider}"),
            None => "keep its type".to_owned(),
        };
        let place = format!("{}: in tensor {:?}", self.name(), entry.name);
        Error::Overflow { message: format!("{place}, the value {value:e} overflows {to}; {way_out}") }
    }

    /// Hands `put` each run of adjacent values, with the row-major index of its first.
    async fn for_each_run(&self, entry: &Entry, mut put: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        if !self.order.fortran {
            for (at, len) in slices(entry) {
                put(at, &self.read(entry, at, len).await?)?;
            }
            return Ok(());
        }
        let width = entry.dtype.bitsize() / 8;
        for tile in tiles(&entry.shape, SLICE) {
            let in_file = tile.reversed();
            let mut values = Vec::with_capacity(tile.len() * width);
            let (len, starts) = in_file.runs();
            for at in starts {
                values.extend(self.read(entry, at, len).await?);
            }
            let (len, starts) = tile.runs();
            starts
                .zip(tile.reorder(&values, width).chunks(len * width))
                .try_for_each(|(at, run)| put(at, run))?;
        }
        Ok(())
    }
}
