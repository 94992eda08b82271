//! Which variant of each kernel an adapter runs.

use super::tiles::Tile;
use super::traits::{Traits, Vendor};
use super::variant::Variant::{self, *};
use crate::backend::Cuts;
use crate::base::{Error, Result};
use crate::kernels::{MATVEC_ROWS, MAX_DEPTH};

/// The variants that are wanted. [`Traits::usable`] gives those that run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Variants {
    pub traits: Traits,
    pub matmul: Variant,
    pub matvec: Variant,
    /// Runs every product of its kind, whatever else would.
    pub forced_tile: Option<Tile>,
    pub prompt_attention: Variant,
    /// Never the tiled one.
    pub decode_attention: Variant,
    pub attention_grad: Variant,
    pub norm: Variant,
    pub top_k: Variant,
    /// Whether barriers are cheap, as they are on hardware.
    pub barriers: bool,
    /// For a matvec or matmul that is forced: the most rows of any matvec.
    forced_matvec_rows: Option<usize>,
}

impl Variants {
    /// The adapter's own set, unless `forced` names another set, or one variant to run for every shape.
    pub fn choose(traits: Traits, forced: Option<&str>) -> Result<Self> {
        let Some(name) = forced else { return Ok(Self::set(traits, traits.software)) };
        let names = traits.names();
        if !names.contains(&name) {
            return Err(Error::argument(
                "kernel",
                format!("one of {}", names.join(", ")),
                format!("{name:?}"),
            ));
        }
        let mut variants = Self::set(traits, name == "software" || (traits.software && name != "hardware"));
        if let Some(variant) = Variant::named(name) {
            variants.force(variant);
        }
        Ok(variants)
    }

    fn force(&mut self, variant: Variant) {
        match variant {
            MatmulRegisters | MatmulTiled | MatmulCooperative => {
                self.matmul = variant;
                self.forced_matvec_rows = Some(0);
            }
            MatvecRows | MatvecWorkgroup | MatvecSubgroup => {
                self.matvec = variant;
                self.forced_matvec_rows = Some(usize::MAX);
            }
            AttentionTiled => self.prompt_attention = variant,
            AttentionRows | AttentionWorkgroup | AttentionSubgroup => {
                self.prompt_attention = variant;
                self.decode_attention = variant;
            }
            AttentionGradRows | AttentionGradTiled => self.attention_grad = variant,
            NormRows | NormWorkgroup | NormSubgroup => self.norm = variant,
            TopKCounting | TopKWorkgroup => self.top_k = variant,
        }
    }

    /// The variants for software adapters, or those for hardware.
    pub fn set(traits: Traits, software: bool) -> Self {
        // Apple's matrix units take f32. Those for f16 may have to do a tile twice.
        let has_fast_units =
            traits.vendor == Vendor::Apple && traits.matrix_units.is_some_and(|units| !units.half);
        let hardware_matmul = if has_fast_units { MatmulCooperative } else { MatmulTiled };
        let either = |for_software, for_hardware| if software { for_software } else { for_hardware };
        Self {
            traits,
            matmul: either(MatmulRegisters, hardware_matmul),
            matvec: either(MatvecRows, MatvecSubgroup),
            forced_tile: None,
            prompt_attention: either(AttentionRows, AttentionTiled),
            decode_attention: either(AttentionRows, AttentionSubgroup),
            attention_grad: either(AttentionGradRows, AttentionGradTiled),
            norm: either(NormRows, NormSubgroup),
            top_k: TopKWorkgroup,
            barriers: !software,
            forced_matvec_rows: None,
        }
    }

    /// Whether the user has named a variant of matmul or of matvec.
    pub fn forces_products(&self) -> bool {
        self.forced_matvec_rows.is_some()
    }

    pub fn cuts(&self) -> Cuts {
        // A quarter of the loop budget, as a variant may take a few turns for each key.
        let long_span = MAX_DEPTH / 4;
        Cuts {
            matvec_rows: self.forced_matvec_rows.unwrap_or(MATVEC_ROWS),
            transposed_matvec_rows: self.forced_matvec_rows.unwrap_or(if self.barriers { 4 } else { 2 }),
            decode_keys: long_span,
            decode_workgroups: if self.decode_attention == AttentionRows { 0 } else { 32 },
            prompt_keys: long_span,
            reduce_span: 64,
            sort_run: 32,
            top_k_parts: 64,
        }
    }
}
