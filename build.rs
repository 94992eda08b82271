//! Embeds every file of `shaders/`, so that a new one needs no entry in a list.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=shaders");
    let mut kernels = String::new();
    let mut library = String::new();
    for folder in sorted_entries(Path::new("shaders"))?.iter().filter(|entry| entry.is_dir()) {
        let table = if folder.ends_with("lib") { &mut library } else { &mut kernels };
        for file in sorted_entries(folder)?.iter().filter(|file| file.extension() == Some("wgsl".as_ref())) {
            let name = file.file_stem().unwrap_or_default().to_string_lossy();
            _ = writeln!(table, "({name:?}, {:?}),", without_comments(&fs::read_to_string(file)?));
        }
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("kernels.rs"), format!("&[{kernels}]"))?;
    fs::write(out.join("library.rs"), format!("&[{library}]"))
}

fn sorted_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    Ok(entries)
}

/// Every line keeps its number, for the preprocessor's errors.
fn without_comments(text: &str) -> String {
    let code = text.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code).trim());
    code.collect::<Vec<_>>().join("\n")
}
