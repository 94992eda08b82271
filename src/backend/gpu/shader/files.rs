//! The text of every file in `shaders/`.

/// Pairs each file's name with its text.
macro_rules! files {
    ($($folder:literal: [$($name:literal),* $(,)?],)*) => {
        &[$($(($name, include_str!(concat!("../../../../shaders/", $folder, "/", $name, ".wgsl"))),)*)*]
    };
}

const KERNELS: &[(&str, &str)] = files! {
    "attention": ["attention_merge", "attention_rows", "attention_tiled", "attention_workgroup", "rope"],
    "device": ["mark", "peak"],
    "elementwise": ["copy", "fill", "map"],
    "index": ["fold", "gather", "paste", "scatter_add", "unfold"],
    "matmul": ["matmul_cooperative", "matmul_registers", "matmul_tiled", "matvec"],
    "optim": ["begin_step", "step"],
    "reduce": ["layer_norm", "reduce", "rms_norm"],
    "sample": ["pick", "top_k"],
};

const LIBRARY: &[(&str, &str)] = files! {
    "lib": [
        "activations", "attention", "bf16", "bits", "f16", "ieee", "load", "lookup", "matrix", "prelude",
        "product", "rope", "special", "staging", "store", "threefry", "walk", "workgroup",
    ],
};

/// A file with an entry point.
pub(super) fn kernel(name: &str) -> Option<&'static str> {
    find(KERNELS, name)
}

/// A file that others import.
pub(super) fn library(name: &str) -> Option<&'static str> {
    find(LIBRARY, name)
}

fn find(files: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    files.iter().find(|file| file.0 == name).map(|file| file.1)
}
