//! The macros that declare a kernel, its parameters and its ops once, for Rust and for WGSL.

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
    [u32; 8] => "array<vec4u, 2>", 16;
    [[u32; 8]; 7] => "array<array<vec4u, 2>, 7>", 16;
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
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        #[allow(dead_code, reason = "only some ops are looked up by name")]
        impl $name {
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];
            pub const NAMES: &'static [&'static str] = &[$(stringify!($variant)),*];

            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }
    )*};
}

/// The binding of a slot that was declared as `T` or as `Option<T>`.
macro_rules! bound {
    ($slots:ident) => {
        $slots.next().flatten().expect("a launch binds every slot that its kernel needs")
    };
    ($slots:ident, $optional:ident) => {
        $slots.next().flatten()
    };
}

/// Declares `Call`, which pairs a kernel with its named slots, and `Kernel`, which is a call without them.
macro_rules! kernels {
    ($(
        $(#[$doc:meta])*
        $name:literal $kernel:ident($($param:ident: $param_type:ty),+) {
            $($(#[$input_doc:meta])* $input:ident: $input_type:ident $(<$maybe_input:ident>)?,)*
        } -> {
            $($(#[$output_doc:meta])* $output:ident: $output_type:ident $(<$maybe_output:ident>)?,)+
        }
    )*) => {
        /// A kernel and its parameters.
        #[derive(Clone, Copy, Debug)]
        #[allow(clippy::large_enum_variant, reason = "a box would cost each launch an allocation")]
        pub(crate) enum Kernel {
            $($kernel($($param_type),+),)*
        }

        /// A kernel with something in each slot: a tensor in an op, a buffer's bytes in the CPU back end.
        #[allow(clippy::large_enum_variant, reason = "a box would cost each launch an allocation")]
        pub(crate) enum Call<I, O = I> {
            $($(#[$doc])* $kernel {
                $($param: $param_type,)+
                $($(#[$input_doc])* $input: $input_type $(<$maybe_input>)?,)*
                $($(#[$output_doc])* $output: $output_type $(<$maybe_output>)?,)+
            },)*
        }

        impl Kernel {
            pub fn signature(&self) -> &'static super::Signature {
                match self {
                    $(Self::$kernel(..) => &super::Signature {
                        name: $name,
                        inputs: &[$(stringify!($input)),*],
                        outputs: &[$(stringify!($output)),+],
                    },)*
                }
            }
        }

        impl<I, O> Call<I, O> {
            /// The kernel, and its slots in the order of its signature.
            pub fn split(self) -> (Kernel, super::Inputs<I>, super::Outputs<O>) {
                match self {
                    $(Self::$kernel { $($param,)+ $($input,)* $($output,)+ } => (
                        Kernel::$kernel($($param),+),
                        super::declare::padded([$(Option::<I>::from($input)),*]),
                        super::declare::padded([$(Option::<O>::from($output)),+]),
                    ),)*
                }
            }

            /// The reverse of `split`.
            pub fn join(kernel: Kernel, inputs: super::Inputs<I>, outputs: super::Outputs<O>) -> Self {
                let mut inputs = inputs.into_iter();
                let mut outputs = outputs.into_iter();
                match kernel {
                    $(Kernel::$kernel($($param),+) => Self::$kernel {
                        $($param,)+
                        $($input: super::declare::bound!(inputs $(, $maybe_input)?),)*
                        $($output: super::declare::bound!(outputs $(, $maybe_output)?),)+
                    },)*
                }
            }
        }
    };
}

/// `slots`, followed by empty ones.
pub(super) fn padded<T, const N: usize, const ALL: usize>(slots: [Option<T>; N]) -> [Option<T>; ALL] {
    const { assert!(N <= ALL, "a kernel has too many slots") };
    let mut slots = slots.into_iter();
    std::array::from_fn(|_| slots.next().flatten())
}

pub(super) use {bound, kernels, ops, params};
