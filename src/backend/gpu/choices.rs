//! The tile that has won so far for each class of product, shared by a device and its tuner.

use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use super::tiles::{TILES, Tile};
use super::traits::Traits;
use super::variants::Variants;
use crate::base::{DType, lock};
use crate::kernels::{Kernel, Launch, Matmul};

/// Products that are alike enough to share a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Class {
    /// The M, K and N that stand for it. M is one for a matvec.
    pub size: [u32; 3],
    pub dtypes: [DType; 2],
    /// Whether `b` lies as [k, n], and not as [n, k] like a weight.
    pub along_rows: bool,
    /// Whether a matvec has the norm before it, and the gate after it.
    pub normed: bool,
    pub gated: bool,
}

impl Class {
    pub fn new(launch: &Launch, p: &Matmul, along_rows: bool) -> Self {
        let matvec = matches!(launch.kernel, Kernel::Matvec(_));
        let dtypes = ["a", "b"].map(|name| launch.slot(name).expect("a product has two operands").dtype);
        let nearest = |len: u32, [small, middle, large]: [u32; 3]| match len {
            _ if len <= 2 * small => small,
            _ if len <= 2 * middle => middle,
            _ => large,
        };
        let m = if matvec { 1 } else { nearest(p.m, [32, 128, 512]) };
        let [k, n] = [p.k, p.n.saturating_mul(p.batch)].map(|len| nearest(len, [256, 1024, 4096]));
        Self {
            size: [m, k, n],
            dtypes,
            along_rows,
            normed: launch.slot("norm").is_some(),
            gated: p.gated != 0,
        }
    }

    /// Whether `tile` can run on such an adapter, and would give the bits of the untuned one. A run's numbers must
    /// not depend on how far tuning has come.
    pub fn suits(&self, tile: Tile, traits: &Traits) -> bool {
        let [m, k, n] = self.size;
        let variants = Variants::set(*traits, traits.software);
        let wanted = if m == 1 { variants.matvec } else { variants.matmul };
        let p = Matmul { batch: 1, m, n, k, ..Matmul::default() };
        let untuned = Tile::untuned(wanted, traits, &p, self.along_rows);
        tile.sums_like(untuned, traits) && u32::from(tile.rows) <= 2 * m && traits.offers(tile.variant)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub class: Class,
    /// Into `TILES`, if one has beaten the untuned tile.
    pub winner: Option<usize>,
    /// How many of `TILES` have had their turn.
    pub tried: usize,
    /// The multiply-adds that this device has run in the class, weighted as in `Plan`.
    #[serde(skip)]
    pub cost: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Choices(Arc<Mutex<Vec<Choice>>>);

impl Choices {
    pub fn lock(&self) -> MutexGuard<'_, Vec<Choice>> {
        lock(&self.0)
    }

    pub fn winner(&self, class: Class) -> Option<Tile> {
        Some(TILES[self.lock().iter().find(|choice| choice.class == class)?.winner?])
    }

    /// Notes that a product has run.
    pub fn meet(&self, class: Class, cost: u64) {
        let mut choices = self.lock();
        match choices.iter_mut().find(|choice| choice.class == class) {
            Some(choice) => choice.cost = choice.cost.saturating_add(cost),
            None => choices.push(Choice { class, winner: None, tried: 0, cost }),
        }
    }
}
