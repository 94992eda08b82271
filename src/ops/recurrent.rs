//! The ops of recurrent layers, which keep a state of fixed size for each sequence.
//!
//! A layer's states lie in the slots of one tensor. A step reads a sequence's slot and writes another, so the state
//! before the step remains for as long as the cache wants it.
//!
//! The gated delta rule gives each head a matrix S `[key_dim, value_dim]`. For a token with a unit key k, a query q,
//! a value v, a decay a and a strength β, it writes u = β (v − a kᵀS), makes S into a S + k uᵀ, and answers qᵀS.
//!
//! It runs in chunks of four tokens, which read and write S once. Let D(t, s) be the product of the decays after token
//! s up to token t, and G(t) that of all up to t. With S as it was before the chunk:
//!
//! ```text
//! u(t) = β(t) (v(t) − G(t) k(t)ᵀS − Σ over s < t of D(t, s) k(t)·k(s) u(s))
//! y(t) = G(t) q(t)ᵀS + Σ over s ≤ t of D(t, s) q(t)·k(s) u(s)
//! S'   = G(3) S + Σ over s of D(3, s) k(s) u(s)ᵀ
//! ```
//!
//! The first line is a triangular system, the same for every column of S. `delta_gates` solves it once. Its terms are
//! that solution and the factors of u in y, both 4 × 4, and then the factors of kᵀS, of qᵀS, of k uᵀ and of S.

use std::sync::Arc;

use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::kernels::{Call, DELTA_TERMS, Delta, ShortConv, Stretch};
use crate::tensor::Tensor;

/// The rows of a stretch that one launch of the delta rule takes, which keeps a shader's loops short.
const DELTA_ROWS: u32 = 512;

/// The sequences of a batch, on the host and on the device.
#[derive(Clone)]
pub(crate) struct Stretches {
    list: Arc<[Stretch]>,
    table: Tensor,
}

impl Stretches {
    /// Each has its rows, the slot that it reads, and the slot that it writes. No slot is written twice, or both read
    /// and written.
    pub fn new(device: &Device, sequences: impl IntoIterator<Item = (usize, [u32; 2])>) -> Result<Self> {
        let mut list = Vec::new();
        let mut numbers = Vec::new();
        for (rows, [before, after]) in sequences {
            let first_row = numbers.len() as u32;
            numbers.resize(numbers.len() + rows, list.len() as u32);
            list.push(Stretch { first_row, rows: rows as u32, before, after });
        }
        let mut words = [bytemuck::cast_slice(&list), &numbers[..]].concat();
        // Decoding then finds the same buffer step after step.
        words.resize(words.len().next_power_of_two().max(256), 0);
        Ok(Self { table: device.indices(&words, &[words.len()])?, list: list.into() })
    }

    /// For each row, the one `distance` before it in its stretch, counted from one. Zero stands for none.
    fn earlier(&self, distance: u32) -> Vec<u32> {
        let of_stretch = |&Stretch { first_row, rows, .. }: &Stretch| {
            (0..rows).map(move |i| i.checked_sub(distance).map_or(0, |i| first_row + i + 1))
        };
        self.list.iter().flat_map(of_stretch).collect()
    }
}

/// A causal convolution of each channel by itself.
#[derive(Clone)]
pub(crate) struct Convolution {
    /// `[channels · taps]`, with each channel's taps together and the oldest first.
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    pub channels: usize,
    pub taps: usize,
    /// If set, a row is [b, c, x] and its result c · conv(b · x). Otherwise it starts with x, for silu(conv(x)).
    pub gated: bool,
}

impl Convolution {
    /// The values that it keeps at the start of a slot.
    pub fn state_len(&self) -> usize {
        (self.taps - 1) * self.channels
    }

    /// f32 `[rows, channels]`, from contiguous rows. Only whole texts have a gradient.
    pub fn apply(&self, x: &Tensor, stretches: &Stretches, states: &Tensor) -> Result<Tensor> {
        const OP: &str = "short_conv";
        if x.records_gradient() {
            return self.by_taps(x, stretches);
        }
        let y = Tensor::empty(OP, x.home(), &[x.shape()[0], self.channels], DType::F32)?;
        let p = ShortConv {
            rows: x.shape()[0] as u32,
            stretches: stretches.list.len() as u32,
            channels: self.channels as u32,
            taps: self.taps as u32,
            pitch: x.shape()[1] as u32,
            state_len: states.shape()[1] as u32,
            gated: self.gated.into(),
        };
        let Self { weight, bias, .. } = self;
        let stretches = &stretches.table;
        Tensor::launch(OP, Call::ShortConv { p, x, weight, bias: bias.as_ref(), stretches, y: &y, states })?;
        Ok(y)
    }

    /// The same for whole texts, from ops that have gradients.
    fn by_taps(&self, x: &Tensor, stretches: &Stretches) -> Result<Tensor> {
        let x = x.to(DType::F32)?;
        let part = |number: usize| x.narrow(1, number * self.channels, self.channels);
        let inputs = if self.gated { part(0).mul(part(2))? } else { part(0) };
        let padded = x.device().zeros(&[1, self.channels])?.cat(&[&inputs], 0)?;
        let weights = self.weight.reshape(&[self.channels, self.taps])?.transpose(0, 1)?;
        let mut sum = inputs.mul(weights.narrow(0, self.taps - 1, 1))?;
        for distance in 1..self.taps {
            let rows = x.home().indices(&stretches.earlier(distance as u32), &[x.shape()[0]])?;
            sum = sum.add(padded.index_select(0, &rows)?.mul(weights.narrow(
                0,
                self.taps - 1 - distance,
                1,
            ))?)?;
        }
        if let Some(bias) = &self.bias {
            sum = sum.add(bias)?;
        }
        if self.gated { sum.mul(part(1)) } else { sum.silu() }
    }
}

/// The heads of a gated delta rule. Several neighbours may share their query and key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DeltaHeads {
    pub heads: usize,
    pub key_heads: usize,
    pub key_dim: usize,
    pub value_dim: usize,
}

impl DeltaHeads {
    /// The length of a row of queries, keys and values.
    pub fn width(self) -> usize {
        2 * self.key_heads * self.key_dim + self.heads * self.value_dim
    }

    /// The values that it keeps at the end of a slot.
    pub fn state_len(self) -> usize {
        self.heads * self.key_dim * self.value_dim
    }

    /// f32 `[rows, heads, value_dim]`, from f32 `qkv` whose queries and keys are yet to be normalised. Each row of
    /// `gates` ends with the heads' logits of β and of their time steps. All are contiguous.
    pub fn apply(
        self,
        qkv: &Tensor,
        gates: &Tensor,
        rates: &Tensor,
        stretches: &Stretches,
        states: &Tensor,
    ) -> Result<Tensor> {
        const OP: &str = "delta_rule";
        if qkv.records_gradient() {
            return Err(Error::argument(
                OP,
                "inputs outside the graph, as it has no gradient yet",
                "one inside",
            ));
        }
        let rows = qkv.shape()[0];
        let p = Delta {
            rows: rows as u32,
            stretches: stretches.list.len() as u32,
            heads: self.heads as u32,
            key_heads: self.key_heads as u32,
            key_dim: self.key_dim as u32,
            value_dim: self.value_dim as u32,
            gates_at: (gates.shape()[1] - 2 * self.heads) as u32,
            gates_pitch: gates.shape()[1] as u32,
            state_at: (states.shape()[1] - self.state_len()) as u32,
            state_len: states.shape()[1] as u32,
            first: 0,
            range: DELTA_ROWS,
        };
        let longest = stretches.list.iter().map(|stretch| stretch.rows).max().unwrap_or(0);
        let stretches = &stretches.table;
        let terms = &Tensor::empty(OP, qkv.home(), &[rows, self.heads, DELTA_TERMS], DType::F32)?;
        Tensor::launch(OP, Call::DeltaGates { p, qkv, gates, rates, stretches, y: terms })?;
        let y = Tensor::empty(OP, qkv.home(), &[rows, self.heads, self.value_dim], DType::F32)?;
        for first in (0..longest).step_by(DELTA_ROWS as usize) {
            Tensor::launch(
                OP,
                Call::DeltaRule { p: Delta { first, ..p }, qkv, terms, stretches, y: &y, states },
            )?;
        }
        Ok(y)
    }
}
