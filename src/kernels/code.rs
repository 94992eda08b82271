//! How a compressed matrix lies in its buffer. `codes/` writes this, and `shaders/lib/coded.wgsl` and
//! `backend/cpu/coded` read it.
//!
//! The rows are cut into tiles of 16, and the last is filled up with zeros. A tile is a run of lines, and a line has
//! one word for each of its rows. A vector load thus gets the same columns of neighbouring rows, and nothing is ever
//! summed across lanes. Each group of columns has a line or two of scales, and then `bits / 4` lines for every eight
//! columns.
//!
//! | bits | a weight is | a group's scales | eight columns |
//! |---|---|---|---|
//! | 4, 8 | code · scale + bias | both in one word, or two lines of f32 | MLX's words: the first code is lowest |
//! | 12 | code · scale | one power of two in f32, for the whole row | three words of pairs |
//!
//! A code of 12 bits is a bf16 value whose upper four exponent bits are zero. Three words hold six codes as pairs, and
//! the last two codes lie in those spare bits. A weight that has no code is an exception: its code is zero, and a
//! second buffer lists it. For each four rows that buffer has the place of their first entry, then one place for the
//! end, and then the entries. An entry is two words: `4 · column + row % 4`, and the weight as f32.

use crate::base::DType;

/// The rows of a tile.
pub(crate) const TILE_ROWS: usize = 16;

pub(crate) type Line = [u32; TILE_ROWS];

/// The bits of a lossless code, and where a pair of them lies in a word.
pub(crate) const LOSSLESS_BITS: u32 = 12;
pub(crate) const PAIR_MASK: u32 = 0x87ff_87ff;
/// How far to rotate each of three words to the right, and which bits it then gives to their fourth pair.
pub(crate) const SPARE_BITS: [(u32, u32); 3] = [(4, 0x0780_0780), (8, 0x0078_0078), (12, 0x8007_8007)];

/// Sums over a coded row are never cut up, so these two keep a shader's loops within Mesa's limit.
pub(crate) const MAX_CODED_WIDTH: usize = 1 << 16;
pub(crate) const MAX_EXCEPTIONS_IN_FOUR_ROWS: usize = 1024;

/// A field of this type makes a build without models drop all code that could reach its struct.
#[cfg(feature = "models")]
pub(crate) type OnlyModels = ();
#[cfg(not(feature = "models"))]
pub(crate) type OnlyModels = std::convert::Infallible;

/// The default stands for a matrix that is not compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Code {
    pub bits: u32,
    /// The columns that share a scale.
    pub group: u32,
    /// The scales' type, by its place in [`DType::ALL`].
    pub scales: u32,
    /// A multiple of `group`, and of eight.
    pub width: u32,
}

impl Code {
    pub fn lossless(width: usize) -> Self {
        Self { bits: LOSSLESS_BITS, group: width as u32, scales: DType::F32 as u32, width: width as u32 }
    }

    pub fn affine(bits: u32, group: u32, scales: DType, width: usize) -> Self {
        Self { bits, group, scales: scales as u32, width: width as u32 }
    }

    /// Only models have compressed matrices, so a build without them drops all that this guards.
    pub fn is_some(self) -> bool {
        cfg!(feature = "models") && self.bits != 0
    }

    /// As `is_some`, for making a struct that has such a field.
    pub fn witness(self) -> Option<OnlyModels> {
        #[cfg(feature = "models")]
        return self.is_some().then_some(());
        #[cfg(not(feature = "models"))]
        None
    }

    pub fn is_lossless(self) -> bool {
        self.bits == LOSSLESS_BITS
    }

    pub fn scale_type(self) -> DType {
        DType::ALL[self.scales as usize]
    }

    pub fn scale_lines(self) -> usize {
        if self.is_lossless() || self.scale_type().is_packed() { 1 } else { 2 }
    }

    pub fn group_lines(self) -> usize {
        self.scale_lines() + (self.group * self.bits / 32) as usize
    }

    pub fn tile_lines(self) -> usize {
        self.group_lines() * (self.width / self.group) as usize
    }

    /// Of a matrix with so many rows, without its exceptions.
    pub fn bytes(self, rows: usize) -> u64 {
        rows.div_ceil(TILE_ROWS) as u64 * (self.tile_lines() * size_of::<Line>()) as u64
    }
}

impl super::declare::Field for Code {
    const WGSL: &'static str = "vec4u";
    const ALIGN: usize = 16;
}
