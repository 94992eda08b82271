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
            if is_left_out(&name) {
                continue;
            }
            _ = writeln!(table, "({name:?}, {:?}),", shortened(&fs::read_to_string(file)?));
        }
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("kernels.rs"), format!("&[{kernels}]"))?;
    fs::write(out.join("library.rs"), format!("&[{library}]"))
}

/// The npm package is held to a size, so it goes without the files that it can never use.
fn is_left_out(name: &str) -> bool {
    let for_models = "coded delta delta_gates delta_rule group pick rope short_conv stretches unpack";
    is_wasm()
        && (name == "matmul_cooperative" || !has_models() && for_models.split(' ').any(|own| own == name))
}

fn sorted_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    Ok(entries)
}

fn has_models() -> bool {
    env::var_os("CARGO_FEATURE_MODELS").is_some()
}

fn is_wasm() -> bool {
    env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "wasm32")
}

/// Without comments, and for wasm without the spaces that no token needs. Every line keeps its number, for the
/// preprocessor's errors.
fn shortened(text: &str) -> String {
    let lines = text.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code).trim());
    let mut lines: Vec<_> = lines.collect();
    if is_wasm() && !has_models() {
        empty_model_blocks(&mut lines);
    }
    let mut code = lines.join("\n");
    let marks = [", ", ": ", "; ", " {", " = ", " + ", " * ", " % ", " += ", " == ", " -> ", " | "];
    for spaced in marks.into_iter().filter(|_| is_wasm()) {
        code = code.replace(spaced, spaced.trim());
    }
    code
}

/// Empties the first branch of each `#if` that only a model makes true.
fn empty_model_blocks(lines: &mut [&str]) {
    let switches = ["CAPPED", "CODED", "exceptions", "GATED", "norm", "ROTATES", "ROUTED", "up"];
    // How many blocks are open, counting from such a branch.
    let mut depth = 0;
    for line in lines {
        match line.split_once(' ').unwrap_or((line, "")) {
            ("#if", name) if depth == 0 && switches.contains(&name) => {
                depth = 1;
                continue;
            }
            _ if depth == 0 => continue,
            ("#if" | "#unroll" | "#repeat", _) => depth += 1,
            ("#else", _) if depth == 1 => depth = 0,
            ("#end", _) => depth -= 1,
            _ => {}
        }
        if depth > 0 {
            *line = "";
        }
    }
}
