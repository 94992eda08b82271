//! What a file's tensors hold.

use serde::Serialize;

use super::read::slices;
use super::safetensors::Entry;
use super::values::{Kind, PIECE_BYTES, decode, kind, type_name};
use super::{Metadata, TensorFile};
use crate::base::Result;

/// Halfway from fp16's largest value, 65,504, to the next step. The tie rounds up.
const F16_OVERFLOW: f64 = 65_520.0;
/// Halfway from zero to fp16's least value, 2^-24. The tie rounds down.
const F16_UNDERFLOW: f64 = 1.0 / (1 << 25) as f64;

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
    /// How many finite values fp16 would turn to infinity. Integers are never converted, so they have none.
    pub over_f16: Option<u64>,
    /// How many values that are not zero fp16 would turn to zero.
    pub under_f16: Option<u64>,
}

impl TensorFile {
    /// `on_read` hears how many bytes have been read, and of how many.
    pub(crate) async fn inspect(&self, on_read: &dyn Fn(u64, u64) -> Result<()>) -> Result<Inspection> {
        let total = self.entries.iter().filter(|entry| is_decoded(entry)).map(|entry| entry.bytes).sum();
        let mut done = 0;
        let mut advance = |len: usize| {
            done += len as u64;
            on_read(done, total)
        };
        let mut tensors = Vec::with_capacity(self.entries.len());
        for entry in &self.entries {
            tensors.push(self.summarize(entry, &mut advance).await?);
        }
        Ok(Inspection { tensors, metadata: self.metadata().clone() })
    }

    async fn summarize(
        &self,
        entry: &Entry,
        advance: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<TensorSummary> {
        let decoded = is_decoded(entry);
        let mut tally =
            Tally { min: f64::INFINITY, max: f64::NEG_INFINITY, nan: 0, inf: 0, over_f16: 0, under_f16: 0 };
        for (at, len) in slices(entry).take_while(|_| decoded) {
            for piece in self.read(entry, at, len).await?.chunks(PIECE_BYTES) {
                decode(entry.dtype, piece).into_iter().for_each(|value| tally.add(value));
            }
            advance(len * entry.dtype.bitsize() / 8)?;
        }
        Ok(TensorSummary {
            name: entry.name.clone(),
            dtype: type_name(entry.dtype),
            shape: entry.shape.clone(),
            min: tally.min.is_finite().then_some(tally.min),
            max: tally.max.is_finite().then_some(tally.max),
            nan: decoded.then_some(tally.nan),
            inf: decoded.then_some(tally.inf),
            over_f16: decoded.then_some(if kind(entry.dtype) == Kind::Float { tally.over_f16 } else { 0 }),
            under_f16: decoded.then_some(tally.under_f16),
        })
    }
}

fn is_decoded(entry: &Entry) -> bool {
    kind(entry.dtype) != Kind::Opaque
}

struct Tally {
    min: f64,
    max: f64,
    nan: u64,
    inf: u64,
    over_f16: u64,
    under_f16: u64,
}

impl Tally {
    #[inline]
    fn add(&mut self, value: f64) {
        if value.is_finite() {
            // Not `f64::min` and `max`, whose care for NaN makes each step wait longer for the last.
            self.min = if value < self.min { value } else { self.min };
            self.max = if value > self.max { value } else { self.max };
            self.over_f16 += u64::from(value.abs() >= F16_OVERFLOW);
            self.under_f16 += u64::from(value != 0.0 && value.abs() <= F16_UNDERFLOW);
        } else if value.is_nan() {
            self.nan += 1;
        } else {
            self.inf += 1;
        }
    }
}
