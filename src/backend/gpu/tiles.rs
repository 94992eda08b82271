//! The ways to compute a matrix product, and each vendor's choice among them before any tuning.

use super::traits::{Traits, Vendor};
use super::variant::Variant::{self, *};
use crate::kernels::Matmul;

/// A variant, with the results that one workgroup computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    pub variant: Variant,
    /// A matvec has one here, and takes as many as the product has.
    pub rows: u16,
    /// `matvec_rows` takes twice as many where `b` lies as [k, n].
    pub columns: u16,
    /// Zero where the matrix units decide it.
    pub threads: u16,
}

const fn tile(variant: Variant, rows: u16, columns: u16, threads: u16) -> Tile {
    Tile { variant, rows, columns, threads }
}

/// Every tile, the likeliest winners first. A subgroup can have 128 lanes, so no workgroup of subgroups is smaller.
pub(crate) const TILES: [Tile; 23] = [
    tile(MatmulCooperative, 64, 64, 0),
    tile(MatmulCooperative, 32, 32, 0),
    tile(MatmulTiled, 64, 64, 64),
    tile(MatmulTiled, 128, 64, 128),
    tile(MatmulTiled, 64, 64, 128),
    tile(MatmulTiled, 32, 64, 128),
    tile(MatmulTiled, 32, 32, 64),
    tile(MatmulRegisters, 16, 32, 8),
    tile(MatmulRegisters, 32, 32, 8),
    tile(MatmulRegisters, 32, 64, 8),
    tile(MatvecSubgroup, 1, 16, 128),
    tile(MatvecSubgroup, 1, 32, 256),
    tile(MatvecSubgroup, 1, 16, 256),
    // Teams of 32 lanes, then of 64, of 16 and of 128.
    tile(MatvecWorkgroup, 1, 16, 128),
    tile(MatvecWorkgroup, 1, 32, 256),
    tile(MatvecWorkgroup, 1, 8, 64),
    tile(MatvecWorkgroup, 1, 16, 256),
    tile(MatvecWorkgroup, 1, 8, 128),
    tile(MatvecWorkgroup, 1, 64, 256),
    tile(MatvecWorkgroup, 1, 32, 128),
    tile(MatvecWorkgroup, 1, 4, 128),
    tile(MatvecRows, 1, 32, 8),
    tile(MatvecRows, 1, 256, 64),
];

impl Tile {
    /// Its place in [`TILES`].
    pub fn number(self) -> usize {
        TILES.iter().position(|&tile| tile == self).expect("every tile is listed")
    }

    /// Whether the two are written to add up each result's terms in the same order.
    pub fn sums_like(self, other: Self, traits: &Traits) -> bool {
        let order = |tile: Self| match tile.variant {
            // A team's lanes share out the depth.
            MatvecWorkgroup => (tile.variant, tile.threads / (tile.columns / 4)),
            // Matrix units for f32 may well take one term after another, which a trial finds out. Those for f16
            // take another path for some values, so no trial could vouch for them.
            MatmulCooperative if traits.matrix_units.is_some_and(|units| !units.half) => (MatmulTiled, 0),
            variant => (variant, 0),
        };
        order(self) == order(other)
    }

    /// The tile for a product that is to run as `wanted`. `along_rows` tells that neighbours in `b` belong to
    /// neighbouring results.
    pub fn untuned(wanted: Variant, traits: &Traits, p: &Matmul, along_rows: bool) -> Self {
        use Vendor::*;
        // Larger tiles load less, but only pay when there are enough of them to fill the GPU.
        let fills = |rows: u32, count: u64| {
            p.m > rows / 2 && u64::from(p.batch * p.m.div_ceil(rows)) * u64::from(p.n.div_ceil(64)) >= count
        };
        // These bounds are those of the tuner's classes, within each of which the order of a sum must not change.
        let few_and_deep = p.n.saturating_mul(p.batch) <= 512 && p.k > 2048;
        let has_teams = traits.offers(MatvecWorkgroup);
        let variant = traits.usable(wanted);
        match (variant, traits.vendor) {
            // Measured on lavapipe, where a tall tile shares each gathered weight among many rows.
            // SwiftShader, the browsers' adapter, has slower loads still, and gains from a tile four times that.
            (MatmulRegisters, _) if cfg!(target_arch = "wasm32") && p.m >= 128 && p.n >= 64 => {
                tile(variant, 32, 64, 8)
            }
            // A batch of up to 32 tokens reads each weight once.
            (MatmulRegisters, _) if (17..=32).contains(&p.m) => tile(variant, 32, 32, 8),
            (MatmulRegisters, _) => tile(variant, 16, 32, 8),
            // Software takes long to compile the larger tile.
            (MatmulCooperative, _) if !traits.software && fills(64, 64) => tile(variant, 64, 64, 0),
            (MatmulCooperative, _) => tile(variant, 32, 32, 0),
            // 8×8 invocations with 4×4 results each, as WebGPU runtimes use on small GPUs.
            (MatmulTiled, Intel) => tile(variant, 32, 32, 64),
            // Apple's GPUs have at most 128 registers an invocation, which 8×8 results would all but fill.
            (MatmulTiled, Apple) if fills(64, 64) => tile(variant, 64, 64, 128),
            // Elsewhere 8×8 results an invocation read the least from workgroup memory.
            (MatmulTiled, Nvidia | Amd) if fills(128, 256) => tile(variant, 128, 64, 128),
            (MatmulTiled, _) if fills(64, 64) => tile(variant, 64, 64, 64),
            (MatmulTiled, _) => tile(variant, 32, 64, 128),
            (MatvecRows, _) => tile(variant, 1, 32, 8),
            // Loads then coalesce across teams, not within one.
            _ if along_rows && has_teams => tile(MatvecWorkgroup, 1, 64, 256),
            // Too few results to fill the GPU, as in an adapter, so a whole workgroup shares the depth of four.
            _ if few_and_deep && has_teams => tile(MatvecWorkgroup, 1, 4, 128),
            // Four weight rows to each subgroup: eight of 32 lanes, four of 64, or four of 32 as in MLX.
            (MatvecSubgroup, Nvidia) => tile(variant, 1, 32, 256),
            (_, Amd) => tile(variant, 1, 16, 256),
            _ => tile(variant, 1, 16, 128),
        }
    }
}
