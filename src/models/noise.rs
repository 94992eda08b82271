//! Made-up weights, for benchmarks.

use crate::base::threefry::{random_bits, unit_interval};

/// `len` values of a trained weight's size, twice over. Repeating them is as good for timing as fresh ones.
pub(super) fn noise(len: usize) -> Vec<f32> {
    let bits = (0..len as u32 / 2).flat_map(|pair| random_bits([0, 0], 0, pair));
    bits.map(|bits| (unit_interval(bits) - 0.5) * 0.07).collect::<Vec<_>>().repeat(2)
}
