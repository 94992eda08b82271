//! Turns a file of `shaders/` into plain WGSL for one choice of constants and storage types.
//!
//! | directive | meaning |
//! |---|---|
//! | `#import file [name]` | pastes `lib/file.wgsl`, with `$` standing for `name` |
//! | `#input name`, `#output name` | binds the launch's next slot, with its loads and stores |
//! | `#if NAME` … `#else` … `#end` | keeps lines if a constant is not zero, or a slot is bound |
//! | `#unroll i COUNT` … `#end` | repeats a block with `i` a constant, which software adapters need |

use std::fmt::Write;

use crate::base::DType;
use crate::kernels::{BadLookup, LOGGED_LOOKUPS, MAX_INPUTS, MAX_OUTPUTS, Params, Status};

/// Embeds each file without its comments and indentation. Those after the first `;` serve only models,
/// and those after the second only run natively.
macro_rules! files {
    ($($name:literal),*; $($for_models:literal),*; $($native:literal,)*) => {
        &[
            $(files!($name),)*
            $(#[cfg(feature = "models")] files!($for_models),)*
            $(#[cfg(not(target_arch = "wasm32"))] files!($native),)*
        ]
    };
    ($name:literal) => {{
        const TEXT: &[u8] = include_bytes!(concat!("../../../shaders/", $name, ".wgsl"));
        const CODE: [u8; strip::<0>(TEXT).1] = strip(TEXT).0;
        let Ok(code) = str::from_utf8(&CODE) else { panic!("a shader is UTF-8") };
        ($name, code)
    }};
}

#[rustfmt::skip]
const FILES: &[(&str, &str)] = files![
    "optim/begin_step", "device/ceiling", "elementwise/copy", "elementwise/fill", "index/fold", "index/gather", "elementwise/map", "device/mark", "matmul/matmul_registers", "matmul/matmul_tiled",
    "matmul/matvec", "index/paste", "reduce/reduce", "reduce/rms_norm", "index/scatter_add", "optim/step", "index/unfold",
    "lib/activations", "lib/bf16", "lib/bits", "lib/f16", "lib/ieee", "lib/load", "lib/lookup", "lib/matrix",
    "lib/prelude", "lib/product", "lib/special", "lib/staging", "lib/store", "lib/threefry", "lib/walk", "lib/workgroup";
    "attention/attention_merge", "attention/attention_rows", "attention/attention_tiled", "attention/attention_workgroup", "sample/pick", "attention/rope", "sample/top_k",
    "lib/attention", "lib/rope";
    "matmul/matmul_cooperative",
];

/// The first `N` bytes of `text` without comments, indentation and empty lines, and the length of them all.
const fn strip<const N: usize>(mut text: &[u8]) -> ([u8; N], usize) {
    let (mut code, mut len, mut line_start, mut in_comment) = ([0; N], 0, 0, false);
    while let &[byte, ref rest @ ..] = text {
        in_comment = byte != b'\n' && (in_comment || matches!(text, [b'/', b'/', ..]));
        if !in_comment && (len > line_start || !byte.is_ascii_whitespace()) {
            if len < N {
                code[len] = byte;
            }
            len += 1;
            if byte == b'\n' {
                line_start = len;
            }
        }
        text = rest;
    }
    (code, len)
}

/// How a shader sees one tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub dtype: DType,
    /// Whether every access is to four neighbours from a multiple of four; see `lib/load.wgsl`.
    pub aligned: bool,
}

/// Everything that a pipeline's source depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shader {
    pub file: &'static str,
    pub constants: Vec<(&'static str, u32)>,
    pub inputs: [Option<Slot>; MAX_INPUTS],
    pub outputs: [Option<Slot>; MAX_OUTPUTS],
    pub declarations: Declarations,
}

/// What Rust declares for a shader: the fields of `Params`, and the names of `OP`'s values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Declarations {
    pub params: &'static [(&'static str, &'static str)],
    pub ops: &'static [&'static str],
}

// Every dispatch hashes one. The declarations and the constants' names follow from the rest, and are left out.
impl std::hash::Hash for Shader {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        let slots = self.inputs.iter().chain(&self.outputs);
        let code = |slot: &Option<Slot>| {
            slot.map_or(0, |slot| 8 | (slot.dtype as u64) << 1 | u64::from(slot.aligned))
        };
        hasher.write(self.file.as_bytes());
        hasher.write_u64(slots.fold(0, |all, slot| all << 4 | code(slot)));
        self.constants.iter().for_each(|constant| hasher.write_u32(constant.1));
    }
}

impl Shader {
    /// Whether the shader needs no guard on an index or a division. These are the ones where a model's time goes.
    /// None takes an index from data: each follows from `p`, which the ops have checked, and is clamped or tested
    /// where a tile passes a tensor's end. An empty product is never launched, so no divisor is zero.
    pub fn stays_in_bounds(&self) -> bool {
        ["matmul", "matvec", "attention", "rms_norm", "rope"].iter().any(|kind| self.file.starts_with(kind))
    }

    /// The WGSL. Browsers want subgroups enabled by a directive that naga rejects.
    pub fn source(&self, for_browser: bool) -> String {
        let mut out = String::new();
        if for_browser && self.constants.contains(&("SUBGROUPS", 1)) {
            out += "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n";
        }
        if !for_browser && self.file == "matmul_cooperative" {
            out += if self.constants.contains(&("HALF", 1)) { "enable f16;\n" } else { "" };
            out += "enable wgpu_cooperative_matrix;\n";
        }
        let members = |fields: &[(&str, &str)]| -> String {
            fields.iter().map(|(name, kind)| format!("{name}: {kind}, ")).collect()
        };
        let counters: String =
            Status::FIELDS.iter().map(|(name, kind)| format!("{name}: atomic<{kind}>, ")).collect();
        _ = writeln!(
            out,
            "struct Params {{ @size(16) first_group: u32, {}}}",
            members(self.declarations.params)
        );
        _ = writeln!(out, "struct BadLookup {{ {}}}", members(BadLookup::FIELDS));
        _ = writeln!(out, "struct Status {{ {counters}log: array<BadLookup, LOGGED_LOOKUPS> }}");

        let mut expansion = Expansion { shader: self, out, values: Vec::new(), used: [0; 2] };
        for dtype in DType::ALL {
            expansion.define(&format!("{dtype:?}"), dtype as u32);
        }
        for (value, name) in (0..).zip(self.declarations.ops) {
            expansion.define(name, value);
        }
        for &(name, value) in &self.constants {
            expansion.define(name, value);
        }
        expansion.define("LOGGED_LOOKUPS", LOGGED_LOOKUPS);
        expansion.define("AUDITED", (cfg!(test) && !for_browser && self.stays_in_bounds()).into());
        expansion.paste("lib/prelude", &[]);
        expansion.paste(self.file, &[]);
        expansion.out
    }
}

/// The files are ours and every variant is expanded in the tests, so a malformed one is a bug and panics.
struct Expansion<'a> {
    shader: &'a Shader,
    out: String,
    /// What `#if` and `#unroll` may name.
    values: Vec<(String, u32)>,
    /// How many input and output slots have been declared.
    used: [usize; 2],
}

impl Expansion<'_> {
    fn define(&mut self, name: &str, value: u32) {
        _ = writeln!(self.out, "const {name} = {value}u;");
        self.values.push((name.to_owned(), value));
    }

    fn value(&self, name: &str) -> u32 {
        let value = name.parse().ok().or_else(|| Some(self.values.iter().rfind(|value| value.0 == name)?.1));
        value.unwrap_or_else(|| panic!("{}: nothing is called {name}", self.shader.file))
    }

    /// At each `$`, the first of `replacements` that matches takes the place of it and of the given ending.
    fn paste(&mut self, file: &str, replacements: &[(&str, &str)]) {
        let text = FILES
            .iter()
            .find(|entry| {
                entry.0 == file
                    || entry.0.split_once('/').is_some_and(|(kind, name)| kind != "lib" && name == file)
            })
            .expect("an import is listed in FILES")
            .1;
        let mut pieces = text.split('$');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let found = replacements.iter().find_map(|&(ending, to)| Some([to, piece.strip_prefix(ending)?]));
            text.extend(found.unwrap_or(["$", piece]));
        }
        self.expand(&text.lines().collect::<Vec<_>>());
    }

    fn expand(&mut self, mut lines: &[&str]) {
        while let Some((&line, rest)) = lines.split_first() {
            lines = rest;
            let Some(directive) = line.strip_prefix('#') else {
                _ = writeln!(self.out, "{line}");
                continue;
            };
            match directive.split_ascii_whitespace().collect::<Vec<_>>()[..] {
                ["import", file] => self.paste(&format!("lib/{file}"), &[]),
                ["import", file, name] => self.paste(&format!("lib/{file}"), &[("", name)]),
                ["input", name] => self.bind(name, false),
                ["output", name] => self.bind(name, true),
                ["if", name] => {
                    let (then, otherwise) = take_block(&mut lines);
                    self.expand(if self.value(name) != 0 { then } else { otherwise });
                }
                ["unroll", counter, count] => {
                    let (body, _) = take_block(&mut lines);
                    for i in 0..self.value(count) {
                        _ = writeln!(self.out, "{{ const {counter} = {i}u;");
                        self.expand(body);
                        self.out += "}\n";
                    }
                }
                _ => panic!("{}: unknown directive {line}", self.shader.file),
            }
        }
    }

    fn bind(&mut self, name: &str, output: bool) {
        let slots = [&self.shader.inputs[..], &self.shader.outputs].concat();
        let index = self.used[usize::from(output)] + if output { MAX_INPUTS } else { 0 };
        self.used[usize::from(output)] += 1;
        let slot = slots[index];
        self.values.push((name.to_owned(), slot.is_some().into()));
        let Some(slot) = slot else { return };

        self.define(&format!("{name}_TYPE"), slot.dtype as u32);
        self.values.push((format!("{name}_PACKED"), slot.dtype.is_packed().into()));
        self.values.push((format!("{name}_ALIGNED"), slot.aligned.into()));
        let access = if output { "read_write" } else { "read" };
        // Bound slots follow the parameters and the status, without gaps.
        let binding = (2 + slots[..index].iter().flatten().count()).to_string();
        self.paste("lib/load", &[("_ACCESS", access), ("_BINDING", &binding), ("", name)]);
        if output {
            self.paste("lib/store", &[("", name)]);
        }
    }
}

/// Takes the lines up to the matching `#end`, and gives those before and after its `#else`.
fn take_block<'a, 'b>(lines: &mut &'a [&'b str]) -> (&'a [&'b str], &'a [&'b str]) {
    let all = *lines;
    let (mut depth, mut middle) = (0, None);
    for (i, line) in all.iter().enumerate() {
        match (line.split_ascii_whitespace().next(), depth) {
            (Some("#if" | "#unroll"), _) => depth += 1,
            (Some("#else"), 0) => middle = Some(i),
            (Some("#end"), 0) => {
                *lines = &all[i + 1..];
                return middle.map_or((&all[..i], &[]), |middle| (&all[..middle], &all[middle + 1..i]));
            }
            (Some("#end"), _) => depth -= 1,
            _ => {}
        }
    }
    panic!("a block has no #end")
}
