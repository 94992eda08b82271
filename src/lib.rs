//! bfloat16 on every GPU.

mod error;
mod formats;
#[cfg(feature = "models")]
mod sources;
#[cfg(feature = "models")]
mod text;

pub use error::{Error, Result};

/// What an async method of a `dyn` trait returns.
pub(crate) type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
