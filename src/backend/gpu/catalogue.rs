//! The shaders that adapters other than this machine's would use.

use super::plan::{mark, plan};
use super::traits::{MatrixUnits, Traits, Vendor};
use super::variants::Variants;
use super::{Shader, TILES, Tile, Variant};
use crate::base::DType;
use crate::kernels::{Kernel, Launch, Matmul};

const APPLE_UNITS: MatrixUnits = MatrixUnits { side: 8, half: false, lanes: 32 };

fn traits(software: bool, subgroups: bool, matrix_units: Option<MatrixUnits>) -> Traits {
    Traits { vendor: Vendor::Other, software, subgroups, matrix_units, failed: 0 }
}

/// The shaders that any kind of adapter would use for `launches`.
pub(crate) fn plans(launches: &[Launch]) -> Vec<Shader> {
    let mut shaders = vec![mark()];
    for (software, subgroups) in [(true, false), (false, false), (false, true)] {
        let mut variants = Variants::set(traits(software, subgroups, None), software);
        if software {
            variants.top_k = Variant::TopKCounting;
        }
        shaders.extend(launches.iter().map(|launch| plan(launch, &variants, None).shader));
    }
    // Metal's, lavapipe's and a discrete card's.
    let half = |side, lanes| MatrixUnits { side, half: true, lanes };
    for units in [APPLE_UNITS, half(8, 8), half(16, 32)] {
        shaders.extend(in_tiles(launches, traits(false, true, Some(units)), TILES.into_iter()));
    }
    shaders
}

/// Each tile only in bf16 or a code with f32 scales, and with vector loads, or there would be thousands.
fn in_tiles(launches: &[Launch], traits: Traits, tiles: impl Iterator<Item = Tile>) -> Vec<Shader> {
    let takes_tiles = |launch: &&Launch| {
        let (Kernel::Matmul(p) | Kernel::Matvec(p)) = launch.kernel else { return false };
        let is_bf16 = launch.slot("b").is_some_and(|b| b.dtype == DType::BF16);
        p.n.is_multiple_of(4) && (is_bf16 || p.code.scale_type() == DType::F32)
    };
    let mut shaders = Vec::new();
    for tile in tiles {
        let mut variants = Variants::set(traits, false);
        variants.forced_tile = Some(tile);
        shaders
            .extend(launches.iter().filter(takes_tiles).map(|launch| plan(launch, &variants, None).shader));
    }
    shaders
}

/// What a card of AMD's would run.
pub(crate) mod on_amd {
    use super::*;

    fn variants(subgroups: bool) -> Variants {
        Variants::set(Traits { vendor: Vendor::Amd, ..traits(false, subgroups, None) }, false)
    }

    pub fn cuts() -> crate::backend::Cuts {
        variants(true).cuts()
    }

    /// The untuned shader, and its workgroups.
    pub fn plan(launch: &Launch, subgroups: bool) -> (Shader, u64) {
        let plan = super::plan(launch, &variants(subgroups), None);
        (plan.shader, plan.groups)
    }

    #[cfg(target_os = "linux")]
    pub fn with_every_tile(launches: &[Launch]) -> Vec<Shader> {
        use Variant::{MatmulTiled, MatvecSubgroup, MatvecWorkgroup};
        let is_own = |tile: &Tile| matches!(tile.variant, MatmulTiled | MatvecSubgroup | MatvecWorkgroup);
        let mut shaders = in_tiles(launches, variants(true).traits, TILES.into_iter().filter(is_own));
        for subgroups in [false, true] {
            shaders.extend(launches.iter().map(|launch| plan(launch, subgroups).0));
        }
        shaders
    }
}

#[test]
fn apple_silicon_starts_on_its_matrix_units_until_they_fail() {
    let mut traits = Traits { vendor: Vendor::Apple, ..traits(false, true, Some(APPLE_UNITS)) };
    let p = Matmul { batch: 1, m: 512, n: 2048, k: 2048, ..Matmul::default() };
    let untuned = |traits: Traits| Tile::untuned(Variants::set(traits, false).matmul, &traits, &p, false);
    assert_eq!(untuned(traits), TILES[0]);
    assert_eq!(untuned(Traits { vendor: Vendor::Amd, ..traits }).variant, Variant::MatmulTiled);
    assert_eq!(traits.give_up(Variant::MatmulCooperative), Some(Variant::MatmulTiled));
    assert_eq!(untuned(traits).variant, Variant::MatmulTiled);
}
