//! Finds the tensors that scale a file's quantised weights.
//!
//! No format names them. By convention they stand beside their weight, with `scale` in their name: `weight_scale`,
//! `weight_scale_inv`, `scale_weight`, `scales` or `weight.scale`.

use std::collections::BTreeMap;

use super::safetensors::Entry;
use super::values::{Kind, is_float8, kind};

/// For each of `entries`, the quantised weight that it scales, if it does.
pub(super) fn scaled_weights(entries: &[Entry]) -> Vec<Option<&Entry>> {
    let is_quantised = |entry: &Entry| is_float8(entry.dtype) || kind(entry.dtype) != Kind::Float;
    // Each weight under its own name and under its module's. An 8-bit float goes before any other type.
    let mut weights = BTreeMap::new();
    for entry in entries.iter().filter(|entry| is_quantised(entry) && !is_scale(entry)) {
        for key in [&*entry.name, split(entry).0] {
            let known = weights.entry(key).or_insert(entry);
            if !is_float8(known.dtype) {
                *known = entry;
            }
        }
    }
    let weight_of = |entry| weights.get(split(entry).0).copied().filter(|_| is_scale(entry));
    entries.iter().map(weight_of).collect()
}

fn is_scale(entry: &Entry) -> bool {
    split(entry).1.to_ascii_lowercase().contains("scale")
}

/// A tensor's module, and its name within that.
fn split(entry: &Entry) -> (&str, &str) {
    entry.name.rsplit_once(['.', '/']).unwrap_or(("", &entry.name))
}
