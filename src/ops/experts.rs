//! A mixture of experts. The host never learns which were chosen, and only those are read.
//!
//! The choices are laid out in tiles that each have one expert, and a product takes each tile to its expert's matrix.
//! In decoding, a tile is one choice. For a prompt, the choices are sorted by expert into taller tiles, and as many
//! are launched as there could be; one that stays empty ends at once.

use super::weight::{Block, Coded, Weight, rows_of};
use crate::base::{DType, Result};
use crate::kernels::{Call, Group, MAX_GROUPED, Matmul};
use crate::tensor::Tensor;

const OP: &str = "experts";
const MAX_TILE_ROWS: usize = 64;

/// The frozen SwiGLU blocks of all experts. A block of either weight holds whole experts.
#[derive(Clone)]
pub(crate) struct Experts {
    pub count: usize,
    /// Each expert's gate and up projections, `[count · 2 · inner, hidden]`.
    pub up: Weight,
    /// `[count · hidden, inner]`
    pub down: Weight,
}

impl Experts {
    /// What the experts that u32 `choices` `[rows, chosen]` name make of their rows of `x` `[rows, hidden]`, as f32
    /// `[rows, chosen, hidden]`. The gradient reaches `x`.
    pub fn apply(&self, x: &Tensor, choices: &Tensor) -> Result<Tensor> {
        let [rows, chosen] = [choices.shape()[0], choices.shape()[1]];
        // Tiles have at most three rows for each choice.
        let row_bytes = 3 * 4 * self.up.width().max(2 * self.down.width()) as u64;
        let most = (x.home().max_tensor_bytes() / row_bytes).min(MAX_GROUPED as u64) as usize;
        let at_once = (most / chosen).max(1);
        let mut parts = Vec::new();
        for first in (0..rows).step_by(at_once) {
            let part = |all: &Tensor| all.narrow(0, first, at_once.min(rows - first));
            parts.push(self.apply_to_few(&part(x), &part(choices).compact(OP)?)?);
        }
        Tensor::join(&parts, 0)
    }

    fn apply_to_few(&self, x: &Tensor, choices: &Tensor) -> Result<Tensor> {
        let [rows, chosen, hidden] = [choices.shape()[0], choices.shape()[1], x.shape()[1]];
        let len = rows * chosen;
        let tile_rows = len.div_ceil(self.count).next_power_of_two().min(MAX_TILE_ROWS);
        if tile_rows == 1 {
            let tiles = x.unsqueeze(1)?.expand(&[rows, chosen, hidden])?.reshape(&[len, 1, hidden])?;
            return self.apply_to_tiles(&tiles, choices)?.reshape(&[rows, chosen, hidden]);
        }
        let count = (len + self.count * (tile_rows - 1)) / tile_rows;
        let [places, sources, routes] =
            [len, count * tile_rows, count].map(|len| Tensor::empty(OP, x.home(), &[len], DType::U32));
        let [places, sources, routes] = [&places?, &sources?, &routes?];
        let [len, experts, tiles] = [len, self.count, count].map(|n| n as u32);
        let p = Group { len, chosen: chosen as u32, experts, tiles, tile_rows: tile_rows as u32 };
        Tensor::launch(OP, Call::Group { p, choices, places, sources, routes })?;
        let tiles = x.index_select(0, sources)?.reshape(&[count, tile_rows, hidden])?;
        let results = self.apply_to_tiles(&tiles, routes)?.reshape(&[count * tile_rows, hidden])?;
        results.index_select(0, places)?.reshape(&[rows, chosen, hidden])
    }

    /// `tiles` is `[count, rows, hidden]`. The results of an empty tile are unspecified, and its gradient is zero.
    fn apply_to_tiles(&self, tiles: &Tensor, routes: &Tensor) -> Result<Tensor> {
        let [count, rows] = [tiles.shape()[0], tiles.shape()[1]];
        let product = |weight: &Weight, gated| Routed {
            weight: weight.clone(),
            experts: self.count,
            routes: routes.clone(),
            gated,
        };
        let inner = if tiles.home().uses_matvec(rows, true) && !tiles.records_gradient() {
            product(&self.up, true).forward(tiles)?
        } else {
            let both =
                product(&self.up, false).forward(tiles)?.reshape(&[count * rows, 2 * self.down.width()])?;
            both.swiglu_halves()?.reshape(&[count, rows, self.down.width()])?
        };
        product(&self.down, false).forward(&inner)
    }
}

/// The product of each tile with its expert's matrix.
struct Routed {
    weight: Weight,
    experts: usize,
    routes: Tensor,
    /// Whether a matvec applies SwiGLU.
    gated: bool,
}

impl Routed {
    fn rows(&self) -> usize {
        self.weight.rows() / self.experts
    }

    fn forward(self, tiles: &Tensor) -> Result<Tensor> {
        let shape = [tiles.shape()[0], tiles.shape()[1], self.rows() >> u32::from(self.gated)];
        let y = Tensor::empty(OP, tiles.home(), &shape, DType::F32)?;
        let mut first = 0;
        for block in &*self.weight.blocks() {
            let strides = if block.coded().is_some() {
                [self.rows(), 0, 1]
            } else {
                [self.rows() * self.weight.width(), self.weight.width(), 1]
            };
            self.launch(tiles, block, first, strides, &y)?;
            first += block.rows() / self.rows();
        }
        Ok(y.with_rule(tiles, move |g| self.backward(g)))
    }

    /// A plain block is read where it lies, and a compressed one is unpacked an expert at a time.
    fn backward(&self, g: &Tensor) -> Result<Tensor> {
        let (rows, width) = (self.rows(), self.weight.width());
        let g = &g.compact(OP)?;
        let y = g.device().zeros(&[g.shape()[0], g.shape()[1], width])?;
        let mut first = 0;
        let mut add = |block: &Block| {
            first += block.rows() / rows;
            self.launch(g, block, first - block.rows() / rows, [rows * width, 1, width], &y)
        };
        for block in &*self.weight.blocks() {
            let Some(Coded { code, .. }) = block.coded() else {
                add(block)?;
                continue;
            };
            let dtype = if code.is_lossless() { DType::BF16 } else { DType::F32 };
            for top in (0..block.rows()).step_by(rows) {
                add(&Block::Dense(rows_of(std::slice::from_ref(block), top..top + rows, dtype)?))?;
            }
        }
        Ok(y)
    }

    /// Writes into `y` the results of the tiles whose expert `block` has. Its first is number `first`, and its
    /// `strides` are by expert, by result and by depth.
    fn launch(&self, a: &Tensor, block: &Block, first: usize, strides: [usize; 3], y: &Tensor) -> Result<()> {
        let layout = a.layout();
        let [batch, m, k, n] = [a.shape()[0], a.shape()[1], a.shape()[2], y.shape()[2]].map(|n| n as u32);
        let p = Matmul {
            a: [
                layout.offset,
                layout.strides[0],
                if m == 1 { 0 } else { layout.strides[1] },
                layout.strides[2],
            ]
            .map(|n| n as u32),
            b: [0, strides[0], strides[1], strides[2]].map(|n| n as u32),
            code: block.coded().map(|coded| coded.code).unwrap_or_default(),
            batch,
            m,
            n,
            k,
            y_stride: n,
            gated: self.gated.into(),
            first_matrix: first as u32,
            matrices: (block.rows() / self.rows()) as u32,
            ..Matmul::default()
        };
        let exceptions = block.coded().and_then(|coded| coded.exceptions.as_ref());
        let (b, routes) = (block.tensor(), Some(&self.routes));
        let [bias, residual, norm, low, up] = [None; 5];
        let call = if a.home().uses_matvec(m as usize, strides[2] == 1) {
            Call::Matvec { p, a, b, exceptions, bias, residual, norm, low, up, routes, y }
        } else {
            Call::Matmul { p, a, b, exceptions, bias, residual, routes, y }
        };
        Tensor::launch(OP, call)
    }
}
