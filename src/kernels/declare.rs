//! Declares a struct or an enum once, for Rust and for WGSL.

/// A Rust type with a WGSL twin of the same size.
pub(crate) trait Field {
    const WGSL: &'static str;
    const ALIGN: usize;
}

macro_rules! fields {
    ($($rust:ty => $wgsl:literal, $align:literal;)*) => {$(
        impl Field for $rust {
            const WGSL: &'static str = $wgsl;
            const ALIGN: usize = $align;
        }
    )*};
}

fields! {
    u32 => "u32", 4;
    f32 => "f32", 4;
    [u32; 2] => "vec2u", 8;
    [u32; 4] => "vec4u", 16;
    [[u32; 4]; 8] => "array<vec4u, 8>", 16;
}

/// A kernel's parameters. Its shader sees the same fields in `p`.
pub(crate) trait Params: bytemuck::Pod {
    /// Each field's name and WGSL type.
    const FIELDS: &'static [(&'static str, &'static str)];
}

macro_rules! params {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        pub(crate) struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Params for $name {
            const FIELDS: &'static [(&'static str, &'static str)] =
                &[$((stringify!($field), <$type as Field>::WGSL)),*];
        }

        // WGSL aligns vectors more strictly than Rust does arrays.
        $(const _: () = assert!(std::mem::offset_of!($name, $field) % <$type as Field>::ALIGN == 0);)*
    )*};
}

/// An enum whose variants a shader sees as constants of the same names.
macro_rules! ops {
    ($($(#[$doc:meta])* enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            #[cfg(test)]
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];
            pub const NAMES: &'static [&'static str] = &[$(stringify!($variant)),*];
        }
    )*};
}

pub(crate) use {ops, params};
