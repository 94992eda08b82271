//! Draws a token from the largest logits.

use super::view::{Input, Output};
use crate::kernels::Pick;

pub(super) fn pick(p: &Pick, values: Input, indices: Input, mut y: Output) {
    let picked = p.draw(&values.to_vec(0, p.k as usize), |rank| indices.raw(rank));
    picked.into_iter().enumerate().for_each(|(at, word)| y.put(at, word));
}
