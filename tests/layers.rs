//! The folders of `src/` import one way, in the order that docs/architecture.md gives.

use std::fs;
use std::path::{Path, PathBuf};

/// The front ends may use the crate's public names, as any program does.
const FRONT_ENDS: [&str; 2] = ["wasm", "cli"];

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] }).collect()
}

#[test]
fn each_folder_imports_only_from_those_before_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let table = page.split("## The folders").nth(1).unwrap().split("\n## ").next().unwrap();
    let order: Vec<_> = table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();

    let mut expected = [&order[..], &["lib.rs", "main.rs", "tests"]].concat();
    let entries = fs::read_dir(root.join("src")).unwrap().map(|entry| entry.unwrap().file_name());
    let mut found: Vec<_> = entries.map(|name| name.into_string().unwrap()).collect();
    expected.sort_unstable();
    found.sort_unstable();
    assert_eq!(found, expected);

    let mut wrong = Vec::new();
    for (place, folder) in order.iter().enumerate() {
        for file in rust_files(&root.join("src").join(folder)) {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.split("\nmod tests {").next().unwrap().lines();
            for line in code.filter(|line| !line.trim_start().starts_with("//")) {
                for path in line.split("crate::").skip(1) {
                    let name = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                    let is_public_name = !order.contains(&name) && FRONT_ENDS.contains(folder);
                    if !order[..=place].contains(&name) && !is_public_name {
                        wrong.push(format!("{}: {}", file.display(), line.trim()));
                    }
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
