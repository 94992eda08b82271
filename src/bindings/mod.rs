//! What every binding to another language shares: one table of ops, and the strict reading of their arguments.
//!
//! A binding turns its language's values into [`Value`]s, and calls [`apply`] or [`create`] with an op's name.
//! A new op is then one line in `table.rs`. This module is not part of the crate's stable interface.

mod arguments;
mod options;
mod table;
mod value;

pub use arguments::{Argument, Arguments};
pub use options::from_json;
pub(crate) use table::Op;
pub use table::{apply, apply_for_list, create, rope_tables};
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use table::{ops, run};
pub use value::Value;
