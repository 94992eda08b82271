//! Floats as text, and back. A browser has both conversions, which are over 10 KB of the standard library once gzipped.

/// Prints as its `f64` does. Use it in code that every build has: one plain float would link all of that in.
/// In a browser `Display` has JavaScript's spelling, such as `Infinity` and `1e+21`.
#[derive(Clone, Copy)]
pub(crate) struct Decimal(pub f64);

#[cfg(not(target_arch = "wasm32"))]
mod platform {
    use std::fmt::{Debug, Display, Formatter, LowerExp, Result};

    macro_rules! as_f64 {
        ($($style:ident),*) => {$(
            impl $style for super::Decimal {
                fn fmt(&self, f: &mut Formatter<'_>) -> Result {
                    $style::fmt(&self.0, f)
                }
            }
        )*};
    }
    as_f64!(Debug, Display, LowerExp);

    pub fn parse(text: &str) -> Option<f64> {
        serde_json::from_str(text).ok()
    }
}

#[cfg(target_arch = "wasm32")]
mod platform {
    use std::fmt::{Debug, Display, Formatter, LowerExp, Result};

    use super::Decimal;
    pub use crate::base::browser::parse_number as parse;
    use crate::base::browser::{to_exponential, to_fixed, to_string};

    impl Display for Decimal {
        fn fmt(&self, f: &mut Formatter<'_>) -> Result {
            if self.0 == 0.0 && self.0.is_sign_negative() {
                f.write_str("-")?;
            }
            f.write_str(&f.precision().map_or_else(|| to_string(self.0), |digits| to_fixed(self.0, digits)))
        }
    }

    impl LowerExp for Decimal {
        fn fmt(&self, f: &mut Formatter<'_>) -> Result {
            let mut text = to_exponential(self.0);
            text.retain(|letter| letter != '+');
            f.write_str(&text)
        }
    }

    impl Debug for Decimal {
        fn fmt(&self, f: &mut Formatter<'_>) -> Result {
            match self.0.abs() {
                f64::INFINITY => f.write_str(if self.0 < 0.0 { "-inf" } else { "inf" }),
                size @ (0.0 | 1e-4..1e16) => {
                    write!(f, "{self}{}", if size.fract() == 0.0 { ".0" } else { "" })
                }
                _ => LowerExp::fmt(self, f),
            }
        }
    }
}

/// The value of a finite number that is spelled as in JSON.
pub(crate) fn parse(text: &str) -> Option<f64> {
    platform::parse(text).filter(|value| value.is_finite())
}
