//! What every binding to another language shares: one table of ops, and the strict reading of their arguments.
//!
//! A binding turns its language's values into [`Value`]s, and calls [`apply`] or [`create`] with an op's name.
//! A new op is then one line in `ops.rs`. This module is not part of the crate's stable interface.

mod arguments;
mod ops;
mod options;
mod value;

pub use arguments::{Argument, Arguments};
pub use ops::{apply, create, rope_tables};
pub use options::from_json;
pub use value::Value;
