//! Reserves a linear layer's matrices, in blocks of the format that each is to have.

use std::ops::Range;

use safetensors::Dtype;

use super::compress::{BITS, GROUPS};
use super::packer::Packer;
use super::pieces::pieces_of;
use super::upload::{Form, Upload};
use super::weights::{Stored, Weights};
use crate::base::{DType, Error, Result};
use crate::kernels::{Code, MAX_CODED_WIDTH, TILE_ROWS};
use crate::ops::{Block, Coded, Weight};

/// The tensors of a module that MLX has quantised.
pub(super) const PARTS: [&str; 3] = ["weight", "scales", "biases"];

/// Modules, each with its rows.
type Modules = [(String, usize)];

pub(super) fn named(modules: &Modules, part: &str) -> Vec<(String, usize)> {
    modules.iter().map(|(module, rows)| (format!("{module}.{part}"), *rows)).collect()
}

/// Whether an expert of so many rows is whole tiles, and so are its gates.
fn can_code_experts(rows: usize) -> bool {
    rows.is_multiple_of(2 * TILE_ROWS)
}

impl Weights<'_> {
    /// Stacks the modules' weights, each [its rows, `width`].
    pub(super) fn matrix(&mut self, modules: &Modules, width: usize) -> Result<Weight> {
        self.stacked(modules, width, None)
    }

    /// The same for the modules of `count` experts, one expert after another. Each block has whole experts.
    pub(super) fn experts(&mut self, modules: &Modules, count: usize, width: usize) -> Result<Weight> {
        self.stacked(modules, width, Some(modules[0].1 * (modules.len() / count)))
    }

    fn stacked(&mut self, modules: &Modules, width: usize, expert_rows: Option<usize>) -> Result<Weight> {
        if let Some(stand_in) =
            self.stand_in(modules.iter().map(|module| module.1 as f64 * width as f64).sum())
        {
            return Ok(Weight::new([Block::Dense(stand_in?)]));
        }
        let first_upload = self.uploads.len();
        let codes: Vec<_> =
            modules.iter().map(|module| self.claim_module(module, width)).collect::<Result<_>>()?;
        if let Some((rows, checkpoint)) = expert_rows.zip(self.checkpoint)
            && codes.iter().any(|code| *code != codes[0] || code.is_some() && !can_code_experts(rows))
        {
            let cause =
                format!("the experts of {:?} are not all quantised alike, in whole groups", modules[0].0);
            return Err(Error::unsupported(checkpoint.name(), cause));
        }
        let mut blocks = Vec::new();
        let mut rest = modules;
        // Neighbours that are stored alike share their blocks.
        for codes in codes.chunk_by(PartialEq::eq) {
            let alike = rest.split_off(..codes.len()).expect("each has a code");
            self.reserve_blocks(alike, width, codes[0], expert_rows, &mut blocks)?;
        }
        let weight = Weight::new(blocks);
        for (number, upload) in self.uploads[first_upload..].iter_mut().enumerate() {
            upload.block = Some((weight.clone(), number));
        }
        let mut top = 0;
        for (name, rows) in named(modules, "weight") {
            self.stored.push((name, Stored::Rows(weight.clone(), top..top + rows)));
            top += rows;
        }
        Ok(weight)
    }

    /// Checks a module's tensors, and gives their code if they are quantised.
    fn claim_module(&mut self, (module, rows): &(String, usize), width: usize) -> Result<Option<Code>> {
        let [weight, scales, biases] = PARTS.map(|part| format!("{module}.{part}"));
        let find = |name: &str| self.checkpoint.and_then(|checkpoint| checkpoint.get(name));
        let (Some((words, file)), Some((grid, _))) =
            (find(&weight).filter(|found| found.0.dtype == Dtype::U32), find(&scales))
        else {
            return self.claim(&weight, &[*rows, width]).map(|()| None);
        };
        let bits = BITS.into_iter().find(|&bits| words.shape == [*rows, width * bits as usize / 32]);
        let group = GROUPS.into_iter().find(|&group| {
            grid.shape.get(1).is_some_and(|&len| len.checked_mul(group as usize) == Some(width))
        });
        let (Some(bits), Some(group), ..=MAX_CODED_WIDTH) = (bits, group, width) else {
            let cause = format!(
                "tensor {weight:?} has shape {:?} and scales of {:?}, which is no [{rows}, {width}] in 4 or 8 bits, with \
                 groups of 32, 64 or 128 and at most {MAX_CODED_WIDTH} columns",
                words.shape, grid.shape
            );
            return Err(Error::unsupported(file.name(), cause));
        };
        self.used.insert(weight);
        let grids = [scales, biases].map(|name| (name, *rows));
        grids.iter().try_for_each(|(name, _)| self.claim(name, &[*rows, width / group as usize]))?;
        Ok(Some(Code::affine(bits, group, self.common_type(&grids), width)))
    }

    fn reserve_blocks(
        &mut self,
        modules: &Modules,
        width: usize,
        stored: Option<Code>,
        expert_rows: Option<usize>,
        blocks: &mut Vec<Block>,
    ) -> Result<()> {
        let [matrices, scales, biases] = PARTS.map(|part| named(modules, part));
        let total: usize = modules.iter().map(|module| module.1).sum();
        let dtype = self.storage_type(&matrices);
        let room = self.device().max_tensor_bytes().min(1 << 30);
        let plain_rows = (room / (width * dtype.size()) as u64) as usize;
        let gains = |code: &Code| code.bytes(total) < total as u64 * (width * dtype.size()) as u64;
        let has_tiles = plain_rows >= TILE_ROWS && expert_rows.is_none_or(can_code_experts);
        let code =
            stored.or_else(|| self.packing?.code(dtype, width).filter(|code| has_tiles && gains(code)));
        let (fitting, unit) = match code {
            // A lossless block may yet have to be stored as pairs.
            Some(code) if code.is_lossless() => (plain_rows, TILE_ROWS),
            Some(code) => ((room / code.bytes(TILE_ROWS)).max(1) as usize * TILE_ROWS, TILE_ROWS),
            // Whole quads of rows, so that each block's results start on a vector.
            None => (plain_rows, 4),
        };
        let unit = expert_rows.unwrap_or(unit);
        let block_rows =
            if total <= fitting { total } else { (fitting / unit * unit).max(expert_rows.unwrap_or(2)) };
        for first in (0..total).step_by(block_rows) {
            let rows: Range<usize> = first..total.min(first + block_rows);
            let Some(code) = code else {
                let pieces = pieces_of(&matrices, &rows, width);
                blocks.push(Block::Dense(self.reserve(&[rows.len(), width], dtype, pieces, 0.0)?));
                continue;
            };
            let grids = stored
                .map(|_| [&scales, &biases].map(|all| pieces_of(all, &rows, width / code.group as usize)));
            let len = if stored.is_some() { width * code.bits as usize / 32 } else { width };
            let packer = Packer::new(code, rows.len(), pieces_of(&matrices, &rows, len), grids);
            let tiles =
                self.allocate(&[(code.bytes(rows.len()) / 4) as usize], DType::U32, &matrices[0].0)?;
            // Until they are known, any buffer stands in for the exceptions.
            let exceptions = code.is_lossless().then(|| tiles.clone());
            blocks.push(Block::Coded(Coded { code, rows: rows.len(), tiles: tiles.clone(), exceptions }));
            self.uploads.push(Upload { tensor: tiles, form: Form::Packed(packer), block: None });
        }
        Ok(())
    }
}
