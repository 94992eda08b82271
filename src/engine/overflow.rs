//! What to tell users whose model gave numbers that cannot be trusted.

use crate::base::{DType, Error};
use crate::models::Model;

/// For a value that was too large for the type that it was stored in.
pub(super) fn overflowed(model: &Model, activations: DType) -> Error {
    let dtype = model.device().dtype();
    let message = if [dtype, activations].contains(&DType::F16) {
        format!(
            "overflow: a value in this model passed 65,504, the largest that f16 holds (dtype {dtype}, \
             activations {activations}); use bf16, which has the range of f32"
        )
    } else {
        "overflow: a value in this model passed the range of bf16 and f32; its weights may be damaged"
            .to_owned()
    };
    Error::Overflow { message }
}

/// For logits or vectors that are not finite although nothing overflowed.
pub(super) fn not_finite() -> Error {
    let message = "the model's results are not finite, with no overflow of a 16-bit value: its weights may be \
                   damaged; `inspect` counts their NaNs, and bf16 has the range of f32";
    Error::Overflow { message: message.to_owned() }
}
