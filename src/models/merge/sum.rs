//! Adds an adapter's factors into a weight, a slice at a time, and counts what the rounding loses.

use super::Merge;
use crate::base::{DType, Error, Result};
use crate::formats::safetensors::Entry;
use crate::formats::{FLOATS, File, read_as};
use crate::layers::Factors;

/// Values at a time.
const SLICE: usize = 1 << 20;

pub(super) struct Sum {
    dtype: DType,
    scale: f32,
    report: Merge,
    /// Of the rounding errors, and of the changes.
    squares: [f64; 2],
}

impl Sum {
    pub fn new(dtype: DType, scale: f32) -> Self {
        Self { dtype, scale, report: Merge::default(), squares: [0.0; 2] }
    }

    pub fn report(self) -> Merge {
        let [errors, changes] = self.squares;
        Merge { relative_error: if changes > 0.0 { (errors / changes).sqrt() } else { 0.0 }, ..self.report }
    }

    /// Hands `put` one tensor plus its factors' product, in slices, each with its offset in bytes.
    pub async fn write(
        &mut self,
        found: (&Entry, &dyn File),
        factors: Option<&Factors>,
        put: &mut (dyn FnMut(u64, &[u8]) -> Result<()> + Send),
    ) -> Result<()> {
        let (entry, file) = found;
        if !FLOATS.contains(&entry.dtype) {
            return Err(Error::unsupported(
                file.name(),
                format!("tensor {:?} is {}", entry.name, entry.dtype),
            ));
        }
        let len = entry.shape.iter().product();
        let width = factors.map_or(1, |_| entry.shape[1]);
        let step = SLICE.next_multiple_of(width);
        for start in (0..len).step_by(step) {
            let read = |dtype| read_as(found, start as u64, step.min(len - start), dtype);
            let bytes = match factors {
                None => read(self.dtype).await?,
                Some(factors) => {
                    let mut values = DType::F32.decode_all(&read(DType::F32).await?);
                    (start / width..)
                        .zip(values.chunks_mut(width))
                        .for_each(|(i, row)| self.add(factors, i, row));
                    if !values.iter().all(|value| value.is_finite()) {
                        let message = format!(
                            "tensor {:?} plus the adapter is not finite in {}",
                            entry.name, self.dtype
                        );
                        return Err(Error::Overflow { message });
                    }
                    self.dtype.encode_all(&values)
                }
            };
            put((start * self.dtype.size()) as u64, &bytes)?;
        }
        self.report.merged += usize::from(factors.is_some());
        Ok(())
    }

    /// Adds row `index` of scale · B · A to `row` in f32, and rounds once.
    fn add(&mut self, Factors { a, b }: &Factors, index: usize, row: &mut [f32]) {
        let mut changes = vec![0.0; row.len()];
        for (a, b) in a.chunks(row.len()).zip(&b[index * (a.len() / row.len())..]) {
            changes.iter_mut().zip(a).for_each(|(change, a)| *change += self.scale * b * a);
        }
        for (value, change) in row.iter_mut().zip(changes) {
            let old = *value;
            let new = self.dtype.round(*value + change);
            self.report.changed += u64::from(change != 0.0);
            self.report.rounded_away += u64::from(change != 0.0 && new == self.dtype.round(old));
            self.squares[0] += (f64::from(new) - f64::from(old) - f64::from(change)).powi(2);
            self.squares[1] += f64::from(change).powi(2);
            *value = new;
        }
    }
}
