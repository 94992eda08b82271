//! A frozen matrix of a model. Only the matrix products and the lookup of rows know how it is stored.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::base::{DType, Result, lock};
use crate::device::Device;
use crate::kernels::{Call, Code, Gather, TILE_ROWS};
use crate::tensor::Tensor;

/// A matrix `[rows, width]`, in blocks of rows that each fit one binding and have one format.
#[derive(Clone)]
pub(crate) struct Weight(Arc<Mutex<Arc<[Block]>>>);

#[derive(Clone)]
pub(crate) enum Block {
    /// `[..batch, rows, width]`. Only a product of two tensors has batch axes.
    Dense(Tensor),
    Coded(Coded),
}

/// A compressed matrix, in two buffers of u32 that `kernels/code.rs` describes.
#[derive(Clone)]
pub(crate) struct Coded {
    pub code: Code,
    pub rows: usize,
    pub tiles: Tensor,
    /// For a lossless code.
    pub exceptions: Option<Tensor>,
}

impl Block {
    /// A build without models has none, and drops the code for them.
    pub fn coded(&self) -> Option<&Coded> {
        match self {
            Self::Coded(coded) if coded.code.is_some() => Some(coded),
            _ => None,
        }
    }

    pub fn tensor(&self) -> &Tensor {
        match self {
            Self::Dense(tensor) | Self::Coded(Coded { tiles: tensor, .. }) => tensor,
        }
    }

    pub fn rows(&self) -> usize {
        match self {
            Self::Dense(tensor) => tensor.shape()[tensor.dim() - 2],
            Self::Coded(coded) => coded.rows,
        }
    }

    fn width(&self) -> usize {
        self.coded().map_or_else(|| self.tensor().shape()[1], |coded| coded.code.width as usize)
    }

    /// Whether a matvec can take its first half as gates for the second.
    pub(super) fn can_gate(&self) -> bool {
        self.coded().is_none_or(|coded| coded.rows.is_multiple_of(2 * TILE_ROWS))
    }
}

impl Weight {
    pub fn new(blocks: impl IntoIterator<Item = Block>) -> Self {
        Self(Arc::new(Mutex::new(blocks.into_iter().collect())))
    }

    pub fn blocks(&self) -> Arc<[Block]> {
        lock(&self.0).clone()
    }

    /// For loading, which knows a lossless block's exceptions, and whether it gains, only once it has read it.
    pub fn settle(&self, number: usize, block: Block) {
        Arc::make_mut(&mut lock(&self.0))[number] = block;
    }

    pub fn rows(&self) -> usize {
        self.blocks().iter().map(Block::rows).sum()
    }

    pub fn width(&self) -> usize {
        self.blocks()[0].width()
    }

    pub fn device(&self) -> Device {
        self.blocks()[0].tensor().home().clone()
    }

    /// The rows that `ids` name, rounded to `dtype`.
    pub fn look_up(&self, ids: &Tensor, dtype: DType) -> Result<Tensor> {
        look_up(&self.blocks(), ids, dtype)
    }
}

/// Each block takes one launch, which keeps what those before it found.
pub(crate) fn look_up(blocks: &[Block], ids: &Tensor, dtype: DType) -> Result<Tensor> {
    const OP: &str = "embedding";
    let total = blocks.iter().map(Block::rows).sum::<usize>() as u32;
    let shape = [ids.numel(), blocks[0].width()];
    let [count, inner] = shape.map(|len| len as u32);
    let mut p = Gather { outer: 1, count, inner, index_count: 1, total, ..Gather::default() };
    let index = &ids.compact(OP)?;
    let mut found = None;
    for block in blocks {
        (p.first, p.rows) = (p.first + p.rows, block.rows() as u32);
        let (x, earlier) = (block.tensor(), found.as_ref());
        let y = Tensor::empty(OP, x.home(), &shape, dtype)?;
        let call = match block.coded() {
            Some(Coded { code, exceptions, .. }) => {
                let p = Gather { code: *code, ..p };
                Call::Unpack { p, x, exceptions: exceptions.as_ref(), index, earlier, y: &y }
            }
            None => Call::Gather { p, x, index, earlier, y: &y },
        };
        Tensor::launch(OP, call)?;
        found = Some(y);
    }
    Ok(found.expect("a table has a block"))
}

/// A range of the rows of `blocks`, in `dtype`.
pub(crate) fn rows_of(blocks: &[Block], rows: Range<usize>, dtype: DType) -> Result<Tensor> {
    let ids: Vec<_> = rows.map(|row| row as u32).collect();
    look_up(blocks, &blocks[0].tensor().home().indices(&ids, &[ids.len()])?, dtype)
}
