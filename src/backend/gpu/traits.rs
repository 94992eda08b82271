//! What an opened adapter is and offers, as far as kernels care.

#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Traits {
    pub vendor: Vendor,
    pub software: bool,
    pub subgroups: bool,
    pub matrix_units: Option<MatrixUnits>,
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
