//! Completes a user's kernel with the loads and stores of its tensors.

use std::fmt::Write;

use super::library;
use super::preprocess::{Malformed, Preprocessor};
use crate::base::DType;
use crate::kernels::{CustomSource, Header, MAX_CUSTOM_TENSORS, Params};

/// The size of a workgroup that calls `each`.
pub(in super::super) const THREADS: u32 = 64;
pub(in super::super) const EACH_ENTRY_POINT: &str = "bf_main";

/// The whole module. The user's code comes first, so that a compiler's line numbers are the user's.
pub(in super::super) fn source(kernel: &CustomSource, dtypes: &[DType]) -> Result<String, Malformed> {
    let mut out = Preprocessor::default();
    out.wgsl = format!("{}\n{}struct bf_Params {{ ", kernel.code, prefixed(&prelude()?));
    for (name, kind) in Header::FIELDS {
        _ = write!(out.wgsl, "bf_{name}: {kind}, ");
    }
    _ = write!(out.wgsl, "bf_sizes: array<vec4u, {}>, ", 3 * MAX_CUSTOM_TENSORS);
    for name in &kernel.params {
        _ = write!(out.wgsl, "{name}: f32, ");
    }
    out.wgsl += "}\n";
    for (slot, (name, dtype)) in kernel.inputs.iter().chain(&kernel.outputs).zip(dtypes).enumerate() {
        let is_output = slot >= kernel.inputs.len();
        out.set(&format!("{name}_PACKED"), dtype.is_packed());
        out.set(&format!("{name}_WRITTEN"), is_output);
        let [slot, binding, dtype] = [slot, slot + 2, *dtype as usize].map(|number| format!("{number}u"));
        let names = [("$_SLOT", &*slot), ("$_BINDING", &binding), ("$_TYPE", &dtype), ("$", name)];
        out.paste("lib/custom_load", library("custom_load"), &names)?;
        if is_output {
            out.paste("lib/custom_store", library("custom_store"), &names)?;
        }
    }
    if kernel.entry_point.is_none() {
        out.paste("lib/custom_each", library("custom_each"), &[("$", &kernel.outputs[0])])?;
    }
    Ok(out.wgsl)
}

/// What our own kernels start with. Of the status it declares only the first field.
fn prelude() -> Result<String, Malformed> {
    let mut out = Preprocessor::default();
    out.wgsl += "struct Status { overflows: atomic<u32> }\n";
    for dtype in DType::ALL {
        out.define(&format!("{dtype:?}"), dtype as u32);
    }
    out.define("THREADS", THREADS);
    out.paste("lib/prelude", library("prelude"), &[])?;
    Ok(out.wgsl)
}

/// The same code with `bf_` before every name that it declares, and with `p` called `params`.
fn prefixed(code: &str) -> String {
    let ends_word = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let words: Vec<_> = code.split(ends_word).filter(|word| !word.is_empty()).collect();
    let declarations = words.windows(2).filter(|pair| ["fn", "const", "struct"].contains(&pair[0]));
    let mut names: Vec<_> = declarations.map(|pair| pair[1]).collect();
    names.extend(Header::FIELDS.iter().map(|field| field.0).chain(["Params", "status"]));
    let mut out = String::new();
    for piece in code.split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word);
        out += if names.contains(&word) { "bf_" } else { "" };
        out += if word == "p" { "params" } else { word };
        out += &piece[word.len()..];
    }
    out
}
