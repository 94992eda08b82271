//! Which variant of each tuned kernel an adapter runs.

use crate::backend::Tuning;
use crate::kernels::MAX_DEPTH;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MatmulVariant {
    Registers,
    Tiled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MatvecVariant {
    Rows,
    Workgroup,
    Subgroup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AttentionVariant {
    Rows,
    Tiled,
    Workgroup,
    Subgroup,
}

const MATMUL: [(&str, MatmulVariant); 2] =
    [("matmul_registers", MatmulVariant::Registers), ("matmul_tiled", MatmulVariant::Tiled)];
const MATVEC: [(&str, MatvecVariant); 3] = [
    ("matvec_rows", MatvecVariant::Rows),
    ("matvec_workgroup", MatvecVariant::Workgroup),
    ("matvec_subgroup", MatvecVariant::Subgroup),
];
const ATTENTION: [(&str, AttentionVariant); 4] = [
    ("attention_rows", AttentionVariant::Rows),
    ("attention_tiled", AttentionVariant::Tiled),
    ("attention_workgroup", AttentionVariant::Workgroup),
    ("attention_subgroup", AttentionVariant::Subgroup),
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Variants {
    pub matmul: MatmulVariant,
    pub matvec: MatvecVariant,
    pub prompt_attention: AttentionVariant,
    pub decode_attention: AttentionVariant,
    /// Whether barriers are cheap, as they are on hardware.
    pub cooperative: bool,
    pub subgroups: bool,
    matvec_rows: usize,
}

/// What `DeviceOptions::kernel` may name: the two whole sets, then each variant.
pub(super) fn names(subgroups: bool) -> Vec<&'static str> {
    let variants = [&MATMUL.map(|v| v.0)[..], &MATVEC.map(|v| v.0), &ATTENTION.map(|v| v.0)].concat();
    let usable = variants.into_iter().filter(|name| subgroups || !name.ends_with("subgroup"));
    ["hardware", "software"].into_iter().chain(usable).collect()
}

fn find<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
}

impl Variants {
    /// The adapter's own set, unless `forced` names another set, or one variant to run for every shape.
    pub fn choose(software: bool, subgroups: bool, forced: Option<&str>) -> Result<Self> {
        let Some(name) = forced else { return Ok(Self::set(software, subgroups)) };
        let names = names(subgroups);
        if !names.contains(&name) {
            return Err(Error::argument(
                "kernel",
                format!("one of {}", names.join(", ")),
                format!("{name:?}"),
            ));
        }
        let mut variants = Self::set(name == "software" || (software && name != "hardware"), subgroups);
        if let Some(matmul) = find(&MATMUL, name) {
            variants = Self { matmul, matvec_rows: 0, ..variants };
        } else if let Some(matvec) = find(&MATVEC, name) {
            variants = Self { matvec, matvec_rows: usize::MAX, ..variants };
        } else if let Some(attention) = find(&ATTENTION, name) {
            variants = Self { prompt_attention: attention, decode_attention: attention, ..variants };
        }
        Ok(variants)
    }

    fn set(software: bool, subgroups: bool) -> Self {
        use AttentionVariant as A;
        let (matmul, matvec, prompt_attention, decode_attention) = match (software, subgroups) {
            (true, _) => (MatmulVariant::Registers, MatvecVariant::Rows, A::Rows, A::Rows),
            (false, true) => (MatmulVariant::Tiled, MatvecVariant::Subgroup, A::Tiled, A::Subgroup),
            (false, false) => (MatmulVariant::Tiled, MatvecVariant::Workgroup, A::Tiled, A::Workgroup),
        };
        let matvec_rows = if software { 2 } else { 4 };
        Self {
            matmul,
            matvec,
            prompt_attention,
            decode_attention,
            cooperative: !software,
            subgroups,
            matvec_rows,
        }
    }

    pub fn tuning(&self) -> Tuning {
        // A quarter of the loop budget, as the tiled variant takes a few turns for each key.
        let long_span = MAX_DEPTH / 4;
        Tuning {
            matvec_rows: self.matvec_rows,
            // One query has only a workgroup a head, so hardware needs splits to fill its cores.
            decode_span: if self.decode_attention == AttentionVariant::Rows { long_span } else { 512 },
            prompt_span: long_span,
            reduce_span: 64,
            matmul: MATMUL[self.matmul as usize].0,
            matvec: MATVEC[self.matvec as usize].0,
        }
    }
}
