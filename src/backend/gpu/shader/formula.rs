//! Writes a formula as the WGSL function that `map.wgsl` calls.

use std::fmt::Write;

use crate::base::DType;
use crate::kernels::{Formula, Source};

/// Appends `formula(i, count)`, which gives the stored bits of the four results from `i` on. Of these, `count` may
/// count as overflows. In between, floats are held as the bits of an f32.
pub(super) fn write(wgsl: &mut String, formula: &Formula, inputs: &[DType]) {
    *wgsl += "fn formula(i: u32, count: u32) -> vec4u {\n";
    if inputs.first().is_some_and(|&dtype| formula.is_move_of(dtype)) {
        *wgsl += "return x0_raw(locate4(0u, i));\n}\n";
        return;
    }
    for (n, dtype) in inputs.iter().enumerate() {
        let load = if dtype.is_float() { "bits" } else { "raw" };
        _ = writeln!(wgsl, "let input{n} = x{n}_{load}(locate4({n}u, i));");
    }
    for (n, term) in formula.terms().enumerate() {
        let mut operands = String::new();
        for &source in term.sources.iter().flatten() {
            let value = match source {
                Source::Input(n) => format!("input{n}"),
                Source::Number(n) => format!("vec4u(p.numbers[{}][{}])", n / 4, n % 4),
                Source::Term(n) => format!("term{n}"),
            };
            let dtype = formula.type_of(source, |input| inputs[input]).unwrap_or(term.domain);
            operands += &cast(value, dtype, term.domain);
            operands += ", ";
        }
        let result =
            cast(format!("{}_{}({operands})", term.domain, term.op.name()), term.gives(), term.dtype);
        // A cast to an integer has been made above, so only a packed type has more to do.
        let packing = if term.dtype.is_packed() { term.dtype } else { DType::F32 };
        _ = writeln!(wgsl, "let stored{n} = narrow({packing:?}, {result}, count);");
        _ = writeln!(wgsl, "let term{n} = widen({packing:?}, stored{n});");
    }
    _ = writeln!(wgsl, "return stored{};\n}}", formula.terms().count() - 1);
}

fn cast(value: String, from: DType, to: DType) -> String {
    let [from, to] = [from, to].map(DType::domain);
    if from == to { value } else { format!("{to}_of_{from}({value})") }
}
