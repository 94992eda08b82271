//! What an opened adapter is and offers, as far as kernels care.

use super::variant::Variant;

#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Traits {
    pub vendor: Vendor,
    pub software: bool,
    pub subgroups: bool,
    pub matrix_units: Option<MatrixUnits>,
    /// A bit for each variant that the driver has refused or miscompiled.
    pub failed: u32,
}

impl Traits {
    pub fn offers(&self, variant: Variant) -> bool {
        let has_features = match variant {
            Variant::MatmulCooperative => self.matrix_units.is_some(),
            _ => self.subgroups || !variant.uses_subgroups(),
        };
        has_features && self.failed >> variant as u32 & 1 == 0
    }

    /// `wanted`, or the best that can stand in for it.
    pub fn usable(&self, wanted: Variant) -> Variant {
        if self.offers(wanted) { wanted } else { self.stand_in(wanted).unwrap_or(wanted) }
    }

    /// Stops using a variant and gives the next, unless there is none.
    pub fn give_up(&mut self, variant: Variant) -> Option<Variant> {
        let next = self.stand_in(variant)?;
        self.failed |= 1 << variant as u32;
        Some(next)
    }

    fn stand_in(&self, variant: Variant) -> Option<Variant> {
        variant.stand_ins().iter().copied().find(|&other| other != variant && self.offers(other))
    }

    /// What `DeviceOptions::kernel` may name: the two whole sets, then each variant.
    pub fn names(&self) -> Vec<&'static str> {
        let mut names = vec!["hardware", "software"];
        names.extend(Variant::ALL.iter().filter(|entry| self.offers(entry.0)).map(|entry| entry.1));
        names
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Vendor {
    Apple,
    Nvidia,
    Amd,
    Intel,
    Other,
}

impl Vendor {
    /// From a name in lower case.
    pub fn named(name: &str) -> Self {
        let known =
            [("apple", Self::Apple), ("nvidia", Self::Nvidia), ("amd", Self::Amd), ("intel", Self::Intel)];
        known.into_iter().find(|entry| name.starts_with(entry.0)).map_or(Self::Other, |entry| entry.1)
    }
}

/// The shape and the input type of an adapter's cooperative matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MatrixUnits {
    /// 8 or 16.
    pub side: u32,
    /// Whether they take f16 and not f32.
    pub half: bool,
    /// The most in a subgroup.
    pub lanes: u32,
}
