//! Makes the tiles of a compressed block from a checkpoint's rows.

use std::ops::Range;
use std::sync::Mutex;

use bytemuck::{cast_slice, cast_slice_mut};

use super::pieces::{Origin, Piece, SLICE};
use crate::base::{DType, Error, Result, lock};
use crate::codes::{Affine, Exception, Unquantisable, arrange, exception_table, pack, quantise};
use crate::kernels::{Code, Line, TILE_ROWS};

/// About so many weights are read at a time. Natively they then stay in a core's cache, and a browser's reads are slow.
const READ_VALUES: usize = if cfg!(target_arch = "wasm32") { SLICE } else { SLICE / 16 };

pub(super) struct Packer {
    pub code: Code,
    pub rows: usize,
    /// The rows' floats or, in a quantised checkpoint, their words.
    pub pieces: Vec<Piece>,
    /// A quantised checkpoint's scales and biases.
    grids: Option<[Vec<Piece>; 2]>,
    exceptions: Mutex<Exceptions>,
}

#[derive(Default)]
struct Exceptions {
    found: Vec<Exception>,
    /// Whether they are too many for the block to gain. No more are then kept.
    is_hopeless: bool,
}

impl Packer {
    pub fn new(code: Code, rows: usize, pieces: Vec<Piece>, grids: Option<[Vec<Piece>; 2]>) -> Self {
        Self { code, rows, pieces, grids, exceptions: Mutex::default() }
    }

    pub fn tile_bytes(&self) -> usize {
        self.code.bytes(TILE_ROWS) as usize
    }

    /// Fills `into` with the block's bytes from `offset` on. Each byte is to be asked for once.
    pub async fn read(&self, origin: &Origin<'_>, offset: usize, into: &mut [u8]) -> Result<()> {
        let tile_bytes = self.tile_bytes();
        let wanted = offset..offset + into.len();
        let tiles = wanted.start / tile_bytes..wanted.end.div_ceil(tile_bytes);
        let at_once = (READ_VALUES / (TILE_ROWS * self.code.width as usize)).max(1);
        let mut stored = Affine::default();
        let mut lines = vec![[0; TILE_ROWS]; self.code.tile_lines()];
        for first in tiles.clone().step_by(at_once) {
            let run = first..tiles.end.min(first + at_once);
            self.read_rows(origin, &run, &mut stored).await?;
            for tile in run.clone() {
                let exceptions =
                    self.encode(&stored, tile, &run, &mut lines).map_err(|_| self.refusal(origin, tile))?;
                let start = tile * tile_bytes;
                // A tile may be shared with the bytes before these, and then counts there.
                if start >= wanted.start && !exceptions.is_empty() {
                    self.keep(exceptions);
                }
                let shared = start.max(wanted.start)..wanted.end.min(start + tile_bytes);
                into[shared.start - offset..shared.end - offset]
                    .copy_from_slice(&cast_slice(&lines)[shared.start - start..shared.end - start]);
            }
        }
        Ok(())
    }

    /// Floats go into `words` too. Rows past the last are zeros.
    async fn read_rows(&self, origin: &Origin<'_>, tiles: &Range<usize>, stored: &mut Affine) -> Result<()> {
        let Code { bits, group, width, .. } = self.code;
        let (dtype, len) = match self.grids {
            Some(_) => (DType::U32, width * bits / 32),
            None if self.code.is_lossless() => (DType::BF16, width),
            None => (DType::F32, width),
        };
        let [first, rows] = [tiles.start, tiles.len()].map(|tiles| tiles * TILE_ROWS);
        let row_words = len as usize * dtype.size() / 4;
        stored.words.resize(rows * row_words, 0);
        stored.words[rows.min(self.rows - first) * row_words..].fill(0);
        origin.read(&self.pieces, first * len as usize, dtype, cast_slice_mut(&mut stored.words)).await?;

        let groups = (width / group) as usize;
        let dtype = self.code.scale_type();
        for (pieces, all) in self.grids.iter().flatten().zip([&mut stored.scales, &mut stored.biases]) {
            let mut bytes = vec![0; rows * groups * dtype.size()];
            origin.read(pieces, first * groups, dtype, &mut bytes).await?;
            *all = dtype.unpack(&bytes);
        }
        Ok(())
    }

    /// `stored` has the rows of the tiles in `run`.
    fn encode(
        &self,
        stored: &Affine,
        tile: usize,
        run: &Range<usize>,
        lines: &mut [Line],
    ) -> Result<Vec<Exception>, Unquantisable> {
        let [words, scales, biases] = [&stored.words, &stored.scales, &stored.biases].map(|all| {
            let len = all.len() / run.len();
            &all[(tile - run.start) * len..][..len]
        });
        match self.grids {
            Some(_) => arrange(self.code, [words, scales, biases], lines),
            None if self.code.is_lossless() => return Ok(pack(words, (tile * TILE_ROWS) as u32, lines)),
            None => quantise(self.code, cast_slice(words), lines)?,
        }
        Ok(Vec::new())
    }

    fn refusal(&self, origin: &Origin, tile: usize) -> Error {
        let file = if let Origin::Stored(checkpoint) = origin { checkpoint.name() } else { "the model" };
        let mut before = (tile * TILE_ROWS) as u64 * u64::from(self.code.width);
        let holds_it = |piece: &&Piece| {
            let rest = before.checked_sub(piece.values.end - piece.values.start);
            before = rest.unwrap_or(0);
            rest.is_none()
        };
        let name = &self.pieces.iter().find(holds_it).expect("a tile has a row").name;
        let cause = "has an infinite, NaN or nearly infinite weight, which cannot be quantised; use lossless compression";
        Error::unsupported(file, format!("tensor {name:?} {cause}"))
    }

    /// The bytes that the block may spend on its exceptions, and still gain.
    fn room(&self) -> u64 {
        (2 * self.rows as u64 * u64::from(self.code.width)).saturating_sub(self.code.bytes(self.rows))
    }

    fn keep(&self, more: Vec<Exception>) {
        let exceptions = &mut *lock(&self.exceptions);
        exceptions.found.extend(more);
        exceptions.is_hopeless |= 8 * exceptions.found.len() as u64 >= self.room();
        if exceptions.is_hopeless {
            exceptions.found = Vec::new();
        }
    }

    /// The buffer of a lossless block's exceptions, once all of it has been read. `None` if plain pairs are better.
    pub fn exception_table(&self) -> Option<Vec<u32>> {
        let Exceptions { found, is_hopeless } = std::mem::take(&mut *lock(&self.exceptions));
        exception_table(found, self.rows)
            .filter(|table| !is_hopeless && 4 * (table.len() as u64) < self.room())
    }
}
