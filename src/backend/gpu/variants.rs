//! Which variant of each kernel an adapter runs.

use super::tiles::{Product, Tile};
use super::traits::Traits;
use crate::backend::Cuts;
use crate::base::{Error, Result};
use crate::kernels::{MATVEC_ROWS, MAX_DEPTH};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AttentionVariant {
    Rows,
    Tiled,
    Workgroup,
    Subgroup,
}

const ATTENTION: [(&str, AttentionVariant); 4] = [
    ("attention_rows", AttentionVariant::Rows),
    ("attention_tiled", AttentionVariant::Tiled),
    ("attention_workgroup", AttentionVariant::Workgroup),
    ("attention_subgroup", AttentionVariant::Subgroup),
];

impl Traits {
    /// What `DeviceOptions::kernel` may name: the two whole sets, then each variant.
    pub fn names(&self) -> Vec<&'static str> {
        let mut names = vec!["hardware", "software"];
        names.extend(Product::ALL.into_iter().filter(|&product| product.runs_with(self)).map(Product::name));
        names.extend(ATTENTION[..3 + usize::from(self.subgroups)].iter().map(|entry| entry.0));
        names
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Variants {
    pub traits: Traits,
    pub matmul: Product,
    pub matvec: Product,
    /// Runs every product of its kind, whatever else would.
    pub forced_tile: Option<Tile>,
    pub prompt_attention: AttentionVariant,
    /// Never the tiled one.
    pub decode_attention: AttentionVariant,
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
        if let Some(product) = Product::ALL.into_iter().find(|product| product.name() == name) {
            variants = match product.is_matvec() {
                true => Self { matvec: product, forced_matvec_rows: Some(usize::MAX), ..variants },
                false => Self { matmul: product, forced_matvec_rows: Some(0), ..variants },
            };
        } else if let Some(&(_, attention)) = ATTENTION.iter().find(|entry| entry.0 == name) {
            variants.prompt_attention = attention;
            if attention != AttentionVariant::Tiled {
                variants.decode_attention = attention;
            }
        }
        Ok(variants)
    }

    /// The variants for software adapters, or those for hardware.
    pub fn set(traits: Traits, software: bool) -> Self {
        use AttentionVariant as A;
        let (matmul, matvec, prompt_attention, decode_attention) = match (software, traits.subgroups) {
            (true, _) => (Product::Registers, Product::Rows, A::Rows, A::Rows),
            (false, true) => (Product::Tiled, Product::Subgroup, A::Tiled, A::Subgroup),
            (false, false) => (Product::Tiled, Product::Workgroup, A::Tiled, A::Workgroup),
        };
        Self {
            traits,
            matmul,
            matvec,
            forced_tile: None,
            prompt_attention,
            decode_attention,
            barriers: !software,
            forced_matvec_rows: None,
        }
    }

    pub fn cuts(&self) -> Cuts {
        // A quarter of the loop budget, as the tiled variant takes a few turns for each key.
        let long_span = MAX_DEPTH / 4;
        Cuts {
            matvec_rows: self.forced_matvec_rows.unwrap_or(MATVEC_ROWS),
            transposed_matvec_rows: self.forced_matvec_rows.unwrap_or(if self.barriers { 4 } else { 2 }),
            // One query has only a workgroup a head, so hardware needs splits to fill its cores.
            decode_keys: if self.decode_attention == AttentionVariant::Rows { long_span } else { 256 },
            prompt_keys: long_span,
            reduce_span: 64,
            sort_run: 32,
        }
    }
}
