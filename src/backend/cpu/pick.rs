//! Draws a token from the largest logits.

use super::view::{Input, Output};
use crate::kernels::Pick;

pub(super) fn pick(p: &Pick, values: Input, indices: Input, mut y: Output) {
    let first = p.first as usize;
    let picked = p.draw(&values.to_vec(first, p.k as usize), |rank| indices.raw(first + rank));
    for (i, word) in picked.into_iter().enumerate() {
        y.put(3 * p.row as usize + i, word);
    }
}
