//! What a file's tensors hold.

use serde::Serialize;

use super::read::slices;
use super::safetensors::Entry;
use super::values::{Kind, PIECE_BYTES, decode, kind, type_name};
use super::{Metadata, TensorFile};
use crate::base::Result;

/// Halfway from fp16's largest value, 65,504, to the next step. The tie rounds up.
const F16_OVERFLOW: f64 = 65_520.0;

/// What a tensor file holds.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// Every tensor, in the file's order.
    pub tensors: Vec<TensorSummary>,
    /// The text that a safetensors file keeps beside its tensors.
    pub metadata: Metadata,
}

/// One tensor of an [`Inspection`]. Complex numbers and floats of under 8 bits are not decoded, so all
/// their figures are `None`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TensorSummary {
    /// The name as it is in the file. It may hold control characters.
    pub name: String,
    /// The type's safetensors name in lower case, such as `bf16`, `i64`, `bool` or `f8_e4m3`.
    pub dtype: String,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The least finite value, if there is one.
    pub min: Option<f64>,
    /// The greatest finite value, if there is one.
    pub max: Option<f64>,
    /// How many values are NaN.
    pub nan: Option<u64>,
    /// How many values are infinite.
    pub inf: Option<u64>,
    /// How many finite values fp16 would turn to infinity.
    pub over_f16: Option<u64>,
}

impl TensorFile {
    pub(crate) async fn inspect(&self) -> Result<Inspection> {
        let mut tensors = Vec::with_capacity(self.entries.len());
        for entry in &self.entries {
            tensors.push(self.summarize(entry).await?);
        }
        Ok(Inspection { tensors, metadata: self.metadata().clone() })
    }

    async fn summarize(&self, entry: &Entry) -> Result<TensorSummary> {
        let decoded = kind(entry.dtype) != Kind::Opaque;
        let mut tally = Tally { min: f64::INFINITY, max: f64::NEG_INFINITY, nan: 0, inf: 0, over_f16: 0 };
        for (at, len) in slices(entry).take_while(|_| decoded) {
            for piece in self.read(entry, at, len).await?.chunks(PIECE_BYTES) {
                decode(entry.dtype, piece).into_iter().for_each(|value| tally.add(value));
            }
        }
        Ok(TensorSummary {
            name: entry.name.clone(),
            dtype: type_name(entry.dtype),
            shape: entry.shape.clone(),
            min: tally.min.is_finite().then_some(tally.min),
            max: tally.max.is_finite().then_some(tally.max),
            nan: decoded.then_some(tally.nan),
            inf: decoded.then_some(tally.inf),
            over_f16: decoded.then_some(tally.over_f16),
        })
    }
}

struct Tally {
    min: f64,
    max: f64,
    nan: u64,
    inf: u64,
    over_f16: u64,
}

impl Tally {
    #[inline]
    fn add(&mut self, value: f64) {
        if value.is_finite() {
            // Not `f64::min` and `max`, whose care for NaN makes each step wait longer for the last.
            self.min = if value < self.min { value } else { self.min };
            self.max = if value > self.max { value } else { self.max };
            self.over_f16 += u64::from(value.abs() >= F16_OVERFLOW);
        } else if value.is_nan() {
            self.nan += 1;
        } else {
            self.inf += 1;
        }
    }
}
