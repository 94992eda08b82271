//! Declares option structs that can grow without breaking their users.

/// A `#[non_exhaustive]` struct with public fields, defaults and a chaining setter for each field.
/// It deserialises from the camelCase objects that JavaScript passes, and refuses unknown keys.
macro_rules! options {
    ($(#[$doc:meta])* pub struct $name:ident {
        $($(#[doc = $field_doc:literal])* $field:ident: $type:ty $(as $into:ident)? = $default:expr,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, serde::Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct $name {
            $($(#[doc = $field_doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        #[allow(clippy::needless_update, reason = "some structs have one field so far")]
        impl $name {
            $($crate::base::options::options!(@setter $(#[doc = $field_doc])* $field: $type $(as $into)?);)*
        }
    };
    (@setter $(#[$doc:meta])* $field:ident: $type:ty) => {
        $(#[$doc])*
        #[must_use]
        pub fn $field(self, $field: $type) -> Self {
            Self { $field, ..self }
        }
    };
    // `as Into` lets callers leave out `Some`.
    (@setter $(#[$doc:meta])* $field:ident: $type:ty as $into:ident) => {
        $(#[$doc])*
        #[must_use]
        pub fn $field(self, $field: impl $into<$type>) -> Self {
            Self { $field: $field.into(), ..self }
        }
    };
}

pub(crate) use options;
