//! A file in which one stored matrix reads as its transpose.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::base::{BoxFuture, Result, lock};
use crate::formats::safetensors::Entry;
use crate::formats::{FLOATS, File, read_bytes};

/// The last matrices that were transposed, by name. Any row of a transpose needs all of its matrix, and loading asks
/// for a few rows at a time.
pub(super) type Recent = Arc<Mutex<VecDeque<(String, Arc<Vec<u8>>)>>>;
const KEPT: usize = 2;

pub(super) struct Transposed {
    file: Arc<dyn File>,
    /// As it is stored.
    entry: Entry,
    recent: Recent,
}

impl Transposed {
    /// `None` unless `entry` is a matrix of floats.
    pub fn new(file: &Arc<dyn File>, entry: &Entry, recent: &Recent) -> Option<Self> {
        let is_matrix = entry.shape.len() == 2 && entry.bytes > 0 && FLOATS.contains(&entry.dtype);
        is_matrix.then(|| Self { file: file.clone(), entry: entry.clone(), recent: recent.clone() })
    }

    async fn whole(&self) -> Result<Arc<Vec<u8>>> {
        let Entry { name, shape, bytes, dtype, .. } = &self.entry;
        if let Some((_, found)) = lock(&self.recent).iter().find(|(other, _)| other == name) {
            return Ok(found.clone());
        }
        let stored = read_bytes((&self.entry, &*self.file), 0..*bytes).await?;
        let whole = Arc::new(match dtype.bitsize() {
            16 => transpose::<2>(&stored, shape[0]),
            32 => transpose::<4>(&stored, shape[0]),
            _ => transpose::<8>(&stored, shape[0]),
        });
        let mut recent = lock(&self.recent);
        recent.truncate(KEPT - 1);
        recent.push_front((name.clone(), whole.clone()));
        Ok(whole)
    }
}

/// Sixteen rows at a time, so that both sides use whole cache lines.
fn transpose<const SIZE: usize>(stored: &[u8], rows: usize) -> Vec<u8> {
    let values = stored.as_chunks::<SIZE>().0;
    let columns = values.len() / rows;
    let mut result = vec![[0; SIZE]; values.len()];
    for first in (0..rows).step_by(16) {
        for (column, line) in result.chunks_mut(rows).enumerate() {
            for row in first..rows.min(first + 16) {
                line[row] = values[row * columns + column];
            }
        }
    }
    result.into_flattened()
}

impl File for Transposed {
    fn name(&self) -> &str {
        self.file.name()
    }

    fn size(&self) -> u64 {
        self.file.size()
    }

    /// The range lies within the matrix.
    fn read_at<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            into.copy_from_slice(&self.whole().await?[(offset - self.entry.offset) as usize..][..into.len()]);
            Ok(())
        })
    }
}
