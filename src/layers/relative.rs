//! A learnt bias of attention's scores by the distance from a query to a key, as in T5 and MPNet.

use super::Embedding;
use crate::base::{DType, Result};
use crate::ops::Mask;

/// Near keys have a bucket each, and far ones share buckets that widen geometrically.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buckets {
    pub count: usize,
    pub max_distance: usize,
    /// Otherwise, half of the buckets are for later keys.
    pub causal: bool,
}

impl Buckets {
    /// The bucket of a key `offset` places after its query.
    fn of(self, offset: isize) -> u32 {
        let Self { count, max_distance, causal } = self;
        let buckets = if causal { count } else { count / 2 };
        let distance = if causal { offset.min(0).unsigned_abs() } else { offset.unsigned_abs() };
        let exact = buckets / 2;
        let ratio = (distance as f32 / exact as f32).ln() / (max_distance as f64 / exact as f64).ln() as f32;
        let far = (exact + (ratio * (buckets - exact) as f32) as usize).min(buckets - 1);
        let side = if !causal && offset > 0 { buckets } else { 0 };
        (side + if distance < exact { distance } else { far }) as u32
    }
}

#[derive(Clone)]
pub(crate) struct RelativeBias {
    /// `[buckets, heads]`, shared by all layers.
    pub table: Embedding,
    pub buckets: Buckets,
}

impl RelativeBias {
    /// The bias of every distance within a sequence of `len` tokens.
    pub fn within(&self, len: usize) -> Result<Mask> {
        // Room to spare, so that decoding finds the same buffers step after step.
        let reach = len.next_power_of_two() as isize;
        let buckets: Vec<_> = (-reach..reach).map(|offset| self.buckets.of(offset)).collect();
        let buckets = self.table.table.weight.device().indices(&buckets, &[buckets.len()])?;
        Ok(Mask::ByDistance { table: self.table.forward(&buckets, DType::F32)?, own: reach as usize })
    }
}

#[test]
fn buckets_match_transformers() {
    let buckets = Buckets { count: 32, max_distance: 128, causal: false };
    assert_eq!([0, 1, 8, -1, -8].map(|offset| buckets.of(offset)), [0, 17, 24, 1, 8]);
}
