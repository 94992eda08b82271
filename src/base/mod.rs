//! The vocabulary that every other layer uses: storage types, errors, strides and options.

#[cfg(target_arch = "wasm32")]
pub(crate) mod browser;
pub(crate) mod dtype;
mod error;
pub(crate) mod layout;
pub(crate) mod options;
pub(crate) mod threefry;
pub(crate) mod transpose;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use dtype::DType;
pub use error::{Error, Result};

/// What an async method of a `dyn` trait returns.
#[cfg(not(target_arch = "wasm32"))]
pub(crate) type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
/// What an async method of a `dyn` trait returns. A JavaScript promise stays on its thread.
#[cfg(target_arch = "wasm32")]
pub(crate) type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + 'a>>;

/// Locks `mutex`, even if another thread has panicked while it held it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
