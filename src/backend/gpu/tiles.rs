//! The ways to compute a matrix product, and each vendor's choice among them before any tuning.

use super::traits::{Traits, Vendor};
use crate::kernels::Matmul;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Product {
    Registers,
    Tiled,
    Cooperative,
    Rows,
    Workgroup,
    Subgroup,
}

impl Product {
    pub const ALL: [Self; 6] =
        [Self::Registers, Self::Tiled, Self::Cooperative, Self::Rows, Self::Workgroup, Self::Subgroup];

    pub fn name(self) -> &'static str {
        match self {
            Self::Registers => "matmul_registers",
            Self::Tiled => "matmul_tiled",
            Self::Cooperative => "matmul_cooperative",
            Self::Rows => "matvec_rows",
            Self::Workgroup => "matvec_workgroup",
            Self::Subgroup => "matvec_subgroup",
        }
    }

    pub fn runs_with(self, traits: &Traits) -> bool {
        match self {
            Self::Subgroup => traits.subgroups,
            Self::Cooperative => traits.matrix_units.is_some(),
            _ => true,
        }
    }

    pub fn is_matvec(self) -> bool {
        matches!(self, Self::Rows | Self::Workgroup | Self::Subgroup)
    }
}

/// A variant, with the results that one workgroup computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    pub product: Product,
    /// A matvec has one here, and takes as many as the product has.
    pub rows: u16,
    /// `matvec_rows` takes twice as many where `b` lies as [k, n].
    pub columns: u16,
    /// Zero where the matrix units decide it.
    pub threads: u16,
}

const fn tile(product: Product, rows: u16, columns: u16, threads: u16) -> Tile {
    Tile { product, rows, columns, threads }
}

/// Every tile, the likeliest winners first. A subgroup can have 128 lanes, so no workgroup of subgroups is smaller.
pub(crate) const TILES: [Tile; 23] = {
    use Product::*;
    [
        tile(Cooperative, 64, 64, 0),
        tile(Cooperative, 32, 32, 0),
        tile(Tiled, 64, 64, 64),
        tile(Tiled, 128, 128, 256),
        tile(Tiled, 128, 64, 128),
        tile(Tiled, 64, 64, 128),
        tile(Tiled, 32, 64, 128),
        tile(Tiled, 32, 32, 64),
        tile(Registers, 16, 32, 8),
        tile(Registers, 32, 32, 8),
        tile(Registers, 32, 64, 8),
        tile(Subgroup, 1, 16, 128),
        tile(Subgroup, 1, 32, 256),
        tile(Subgroup, 1, 16, 256),
        // Teams of 32 lanes, then of 64, then of 16.
        tile(Workgroup, 1, 16, 128),
        tile(Workgroup, 1, 32, 256),
        tile(Workgroup, 1, 8, 64),
        tile(Workgroup, 1, 16, 256),
        tile(Workgroup, 1, 8, 128),
        tile(Workgroup, 1, 64, 256),
        tile(Workgroup, 1, 32, 128),
        tile(Rows, 1, 32, 8),
        tile(Rows, 1, 256, 64),
    ]
};

impl Tile {
    /// Its place in [`TILES`].
    pub fn number(self) -> usize {
        TILES.iter().position(|&tile| tile == self).expect("every tile is listed")
    }

    /// Whether the two are written to add up each result's terms in the same order.
    pub fn sums_like(self, other: Self, traits: &Traits) -> bool {
        let order = |tile: Self| match tile.product {
            // A team's lanes share out the depth.
            Product::Workgroup => (tile.product, tile.threads / (tile.columns / 4)),
            // Matrix units for f32 may well take one term after another, which a trial finds out. Those for f16
            // take another path for some values, so no trial could vouch for them.
            Product::Cooperative if traits.matrix_units.is_some_and(|units| !units.half) => {
                (Product::Tiled, 0)
            }
            product => (product, 0),
        };
        order(self) == order(other)
    }

    /// `along_rows` tells that neighbours in `b` belong to neighbouring results.
    pub fn untuned(product: Product, traits: &Traits, p: &Matmul, along_rows: bool) -> Self {
        use {Product::*, Vendor::*};
        // Larger tiles load less, but only pay when there are enough of them to fill the GPU.
        let fills = |rows: u32, count: u64| {
            p.m > rows / 2 && u64::from(p.batch * p.m.div_ceil(rows)) * u64::from(p.n.div_ceil(64)) >= count
        };
        match (product, traits.vendor) {
            // Measured on lavapipe, where a tall tile shares each gathered weight among many rows.
            // SwiftShader, the browsers' adapter, has slower loads still, and gains from a tile four times that.
            (Registers, _) if cfg!(target_arch = "wasm32") && p.m >= 128 && p.n >= 64 => {
                tile(Registers, 32, 64, 8)
            }
            // A batch of up to 32 tokens reads each weight once.
            (Registers, _) if (17..=32).contains(&p.m) => tile(Registers, 32, 32, 8),
            (Registers, _) => tile(Registers, 16, 32, 8),
            // Only when it is forced. Software takes a minute to compile the larger tile.
            (Cooperative, _) if !traits.software && fills(64, 64) => tile(Cooperative, 64, 64, 0),
            (Cooperative, _) => tile(Cooperative, 32, 32, 0),
            // Discrete cards have the registers for 8×8 results an invocation, and many cores to fill.
            (Tiled, Nvidia | Amd) if fills(128, 256) => tile(Tiled, 128, 64, 128),
            // 8×8 invocations with 4×4 results each, as WebGPU runtimes use on small GPUs.
            (Tiled, Intel) => tile(Tiled, 32, 32, 64),
            // Four SIMD groups on 64×64, as MLX has on Apple's GPUs.
            (Tiled, _) if fills(64, 64) => tile(Tiled, 64, 64, 128),
            (Tiled, _) => tile(Tiled, 32, 64, 128),
            (Rows, _) => tile(Rows, 1, 32, 8),
            // Loads then coalesce across teams, not within one.
            _ if along_rows => tile(Workgroup, 1, 64, 256),
            // Four weight rows to each subgroup: eight of 32 lanes, four of 64, or four of 32 as in MLX.
            (Subgroup, Nvidia) => tile(Subgroup, 1, 32, 256),
            (_, Amd) => tile(product, 1, 16, 256),
            _ => tile(product, 1, 16, 128),
        }
    }
}
