//! `brainfloat._core`, the native module of the Python package. `_core.pyi` has its types.

mod errors;
mod job;
mod models;
mod torch;
mod training;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;

/// Runs the `brainfloat` command, and gives its exit code. The process must have one thread.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    // SAFETY: only the package's script calls this, as the first thing that it does.
    unsafe { brainfloat::cli::silence_wayland() };
    let code = py.detach(|| brainfloat::cli::run(arguments));
    (0..=2).find(|&number| code == ExitCode::from(number)).unwrap_or(1)
}

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_function(wrap_pyfunction!(job::mark_forked, module)?)?;
    module.add_function(wrap_pyfunction!(models::load_model, module)?)?;
    module.add_class::<job::Job>()?;
    module.add_class::<models::Model>()?;
    module.add_class::<models::Chat>()?;
    module.add_class::<training::Dataset>()?;
    module.add_class::<training::Training>()?;
    module.add_class::<training::RunFolder>()?;
    module.add_class::<torch::Core>()?;
    module.add("Unsupported", module.py().get_type::<errors::Unsupported>())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
