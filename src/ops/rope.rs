//! Rotary positions, with gradients. Decoding has its own fused form.

use crate::base::layout::broadcast;
use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::tensor::Tensor;

/// Rotary positions.
impl Tensor {
    /// Rotary position embedding: turns each pair (`x[i]`, `x[i + dim / 2]`) of the last axis by an angle.
    /// `cos` and `sin` broadcast to `[.., dim / 2]`; [`Device::rope_tables`] makes them.
    pub fn rope(&self, cos: &Self, sin: &Self) -> Result<Self> {
        self.expect_float("rope")?;
        let Some(half) = self.shape().last().filter(|&dim| dim % 2 == 0).map(|dim| dim / 2) else {
            return Err(self.wrong_shape("rope", "a last axis of even length"));
        };
        let x = self.to(DType::F32)?;
        let low = x.narrow(x.dim() - 1, 0, half);
        let high = x.narrow(x.dim() - 1, half, half);
        for table in [cos, sin] {
            if broadcast("rope", table.shape(), low.shape()).ok().as_deref() != Some(low.shape()) {
                return Err(table.wrong_shape("rope", format!("tables that broadcast to {:?}", low.shape())));
            }
        }
        let turned = [low.mul(cos)?.sub(high.mul(sin)?)?, high.mul(cos)?.add(low.mul(sin)?)?];
        Self::join(&turned, -1)?.to(self.dtype())
    }
}

/// The angle by which each pair of a head turns from one position to the next.
pub(crate) fn rope_frequencies(head_dim: usize, theta: f64) -> Vec<f32> {
    // Rounded at the same points as in transformers, since late positions magnify the last bit.
    (0..head_dim / 2)
        .map(|pair| 1.0 / theta.powf(f64::from((2 * pair) as f32 / head_dim as f32)) as f32)
        .collect()
}

/// For each position, its cosines and then its sines. They come from the host, as a GPU's are only good to
/// 2^-11. The angle is an f32 product, as in transformers.
pub(crate) fn rope_table(positions: impl Iterator<Item = u32>, frequencies: &[f32]) -> Vec<f32> {
    let mut table = Vec::new();
    for position in positions {
        for wave in [f64::cos, f64::sin] {
            table.extend(
                frequencies.iter().map(|frequency| wave(f64::from(position as f32 * frequency)) as f32),
            );
        }
    }
    table
}

impl Device {
    /// The cosines and sines for [`Tensor::rope`], each f32 `[positions, head_dim / 2]`, with base `theta`.
    pub fn rope_tables(&self, positions: &[u32], head_dim: usize, theta: f64) -> Result<(Tensor, Tensor)> {
        if head_dim % 2 == 1 || !(theta > 0.0 && theta.is_finite()) {
            let got = format!("{head_dim} and {theta}");
            return Err(Error::argument("rope_tables", "an even head size and a positive base", got));
        }
        let both = Tensor::empty("rope_tables", self, &[positions.len(), head_dim], DType::F32)?;
        let table = rope_table(positions.iter().copied(), &rope_frequencies(head_dim, theta));
        both.write(0, bytemuck::cast_slice(&table), DType::F32)?;
        Ok((both.narrow(1, 0, head_dim / 2), both.narrow(1, head_dim / 2, head_dim / 2)))
    }
}
