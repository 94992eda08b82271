//! Guards a user's files from a command's result.

use std::path::Path;

use crate::Model;
use crate::cli::{Failure, Outcome};

/// Refuses to let `out`, which `flag` names, replace the `input` or a file of the model.
pub fn refuse_input(flag: &str, out: &Path, input: Option<&Path>, model: &Model) -> Outcome {
    let is_input = input.is_some_and(|input| same_file::is_same_file(input, out).unwrap_or(false));
    if out.is_file() && (is_input || model.was_loaded_from(out)) {
        let cause = format!("this is one of the inputs; name another file for {flag}");
        return Err(Failure::Error(format!("{}: {cause}", out.display())));
    }
    Ok(())
}
