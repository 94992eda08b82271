//! Turns the crate's errors into Python's.

use brainfloat::Error;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pyo3::create_exception!(_core, Unsupported, PyException, "The device cannot run an op on these arguments.");

/// The exception that `brainfloat.errors` has for this kind of error.
pub fn raise(error: Error) -> PyErr {
    Python::attach(|py| {
        let make = || py.import("brainfloat.errors")?.call_method1("make", (error.code(), error.to_string()));
        make().map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// As `raise`, but what an op refuses is [`Unsupported`]. PyTorch's CPU then computes it, or says what is wrong.
pub fn refuse(error: Error) -> PyErr {
    match error {
        Error::Shape { .. }
        | Error::Axis { .. }
        | Error::DType { .. }
        | Error::Argument { .. }
        | Error::TooLarge { .. } => Unsupported::new_err(error.to_string()),
        error => raise(error),
    }
}
