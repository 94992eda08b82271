//! The name and the code of every file in `shaders/`, as `build.rs` embeds them.

const KERNELS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
const LIBRARY: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/library.rs"));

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
