//! One variant of a shader: a file of `shaders/` with a choice of constants and storage types.

pub(super) mod custom;
mod files;
mod formula;
mod preprocess;

use std::fmt::Write;

use preprocess::{Malformed, Preprocessor};

use crate::base::DType;
use crate::kernels::{
    BadLookup, DIVIDED_BY_ZERO, Formula, Header, LOGGED_LOOKUPS, MAX_INPUTS, MAX_OUTPUTS, OVERFLOWED, Params,
    Signature, Span, Status,
};

#[cfg(test)]
type Rewrite = fn(&str) -> String;

#[cfg(test)]
thread_local! {
    /// Changes every shader that this thread writes, as a driver's optimiser may.
    pub(crate) static REWRITE: std::cell::Cell<Option<Rewrite>> = const { std::cell::Cell::new(None) };
}

/// How a shader sees one tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub dtype: DType,
    /// Whether every access is to four neighbours from a multiple of four; see `lib/load.wgsl`.
    pub aligned: bool,
    /// Whether it is also packed, and is bound as vectors of eight.
    pub wide: bool,
}

/// Everything that a pipeline's source depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shader {
    pub file: &'static str,
    pub constants: Vec<(&'static str, u32)>,
    /// The inputs and then the outputs, as [`Signature::place`] counts them.
    pub slots: [Option<Slot>; MAX_INPUTS + MAX_OUTPUTS],
    /// Whether a native driver may leave out the guards on indices and divisions; see `Plan::unchecked`.
    pub unchecked: bool,
    pub declarations: Declarations,
    /// What `map` computes.
    pub formula: Option<Formula>,
}

/// What Rust declares for a shader: its slots, the fields of `Params`, and the names of `OP`'s values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Declarations {
    pub signature: &'static Signature,
    pub params: &'static [(&'static str, &'static str)],
    pub ops: &'static [&'static str],
}

// Every dispatch hashes one. The declarations and the constants' names follow from the rest, and are left out.
impl std::hash::Hash for Shader {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        let mut slots = 0;
        for slot in &self.slots {
            slots =
                slots << 5 | slot.map_or(0, |slot| 16 | (slot.dtype as u64) << 1 | u64::from(slot.aligned));
        }
        hasher.write(self.file.as_bytes());
        hasher.write_u64(slots);
        for &(_, value) in &self.constants {
            hasher.write_u32(value);
        }
        for term in self.formula.iter().flat_map(Formula::terms) {
            term.hash(hasher);
        }
    }
}

impl Shader {
    /// The WGSL. Browsers want subgroups enabled by a directive that naga rejects.
    pub fn source(&self, for_browser: bool) -> Result<String, Malformed> {
        let mut out = Preprocessor::default();
        self.enable_extensions(&mut out.wgsl, for_browser);
        self.declare_structs(&mut out.wgsl);
        for dtype in DType::ALL {
            out.define(&format!("{dtype:?}"), dtype as u32);
        }
        for (value, name) in (0..).zip(self.declarations.ops) {
            out.define(name, value);
        }
        for &(name, value) in &self.constants {
            out.define(name, value);
        }
        out.define("LOGGED_LOOKUPS", LOGGED_LOOKUPS);
        out.define("OVERFLOWED", OVERFLOWED);
        out.define("DIVIDED_BY_ZERO", DIVIDED_BY_ZERO);
        out.set("AUDITED", cfg!(test) && !for_browser && self.unchecked);
        out.paste("lib/prelude", library("prelude"), &[])?;
        self.bind_slots(&mut out)?;
        out.paste(self.file, files::kernel(self.file).expect("a plan names a file of `shaders/`"), &[])?;
        if let Some(formula) = &self.formula {
            let inputs: Vec<_> = self.slots[..MAX_INPUTS].iter().flatten().map(|slot| slot.dtype).collect();
            formula::write(&mut out.wgsl, formula, &inputs);
        }
        #[cfg(test)]
        if let Some(rewrite) = REWRITE.get() {
            return Ok(rewrite(&out.wgsl));
        }
        Ok(out.wgsl)
    }

    fn enable_extensions(&self, wgsl: &mut String, for_browser: bool) {
        let is_on = |name| self.constants.contains(&(name, 1));
        if for_browser && is_on("SUBGROUPS") {
            *wgsl += "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n";
        }
        if is_on("HALF") {
            *wgsl += "enable f16;\n";
        }
        if is_on("COOPERATIVE") {
            *wgsl += "enable wgpu_cooperative_matrix;\n";
        }
    }

    fn declare_structs(&self, wgsl: &mut String) {
        let members = |fields: &[(&str, &str)]| -> String {
            fields.iter().map(|(name, kind)| format!("{name}: {kind}, ")).collect()
        };
        let params = members(self.declarations.params);
        let counters: String =
            Status::FIELDS.iter().map(|(name, kind)| format!("{name}: atomic<{kind}>, ")).collect();
        _ = writeln!(wgsl, "struct Params {{ {}{params}}}", members(Header::FIELDS));
        _ = writeln!(wgsl, "struct BadLookup {{ {}}}", members(BadLookup::FIELDS));
        _ = writeln!(wgsl, "struct Span {{ {}}}", members(Span::FIELDS));
        _ = writeln!(wgsl, "struct Status {{ {counters}log: array<BadLookup, LOGGED_LOOKUPS> }}");
    }

    /// Declares each bound slot under its name, with its loads and, for an output, its stores.
    fn bind_slots(&self, out: &mut Preprocessor) -> Result<(), Malformed> {
        let Signature { inputs, outputs, .. } = self.declarations.signature;
        let inputs = inputs.iter().zip(&self.slots).map(|slot| (slot, false));
        let outputs = outputs.iter().zip(&self.slots[MAX_INPUTS..]).map(|slot| (slot, true));
        // Bound slots follow the parameters and the status, without gaps.
        let mut binding = 2;
        for ((&name, slot), is_output) in inputs.chain(outputs) {
            out.set(name, slot.is_some());
            let Some(slot) = slot else { continue };
            out.define(&format!("{name}_TYPE"), slot.dtype as u32);
            out.set(&format!("{name}_PACKED"), slot.dtype.is_packed());
            out.set(&format!("{name}_ALIGNED"), slot.aligned);
            out.set(&format!("{name}_WIDE"), slot.wide);
            let access = if is_output { "read_write" } else { "read" };
            let names = [("$_ACCESS", access), ("$_BINDING", &binding.to_string()), ("$", name)];
            out.paste("lib/load", library("load"), &names)?;
            if is_output {
                out.paste("lib/store", library("store"), &names)?;
            }
            binding += 1;
        }
        Ok(())
    }
}

fn library(name: &str) -> &'static str {
    files::library(name).expect("every shader needs this file")
}
