//! The `inspect` and `convert` commands.
#![cfg(feature = "cli")]

use std::path::Path;
use std::process::Command;

use brainfloat::{DType, TensorWriter};
use serde_json::{Value, json};

/// A folder with `in.safetensors`, whose one tensor has a name that would clear the screen.
fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("in.safetensors");
    let mut writer = TensorWriter::create(path, "a\x1b[2J\nb", &[4], DType::F32).unwrap();
    writer.write(&[-0.1, 1e-9, 70_000.0, f32::NAN]).unwrap();
    writer.finish().unwrap();
    folder
}

/// The exit code, and stdout followed by stderr.
fn run(folder: &Path, arguments: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_brainfloat"));
    let output = command.args(arguments.split(' ')).current_dir(folder).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn the_table_shows_a_name_as_text() {
    let (code, text) = run(folder().path(), "inspect in.safetensors");
    let row: Vec<_> = text.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(
        (code, row),
        (0, vec![r"a\u{1b}[2J\nb", "f32", "[4]", "-0.10000", "70000", "1", "0", "1", "1"])
    );
}

#[test]
fn convert_writes_the_type_asked_for_and_says_what_it_lost() {
    let folder = folder();
    for (flag, dtype, max, said) in [
        ("", "bf16", 70_144.0, "0 values flushed to zero"),
        (" --keep-dtype --overwrite", "f32", 70_000.0, "Copied 1 tensor."),
    ] {
        let (code, text) = run(folder.path(), &format!("convert in.safetensors out.npy{flag}"));
        assert!(code == 0 && text.contains(said), "{text}");
        let report: Value = serde_json::from_str(&run(folder.path(), "inspect out.npy --json").1).unwrap();
        let tensor = &report["tensors"][0];
        assert_eq!((&tensor["dtype"], &tensor["max"]), (&json!(dtype), &json!(max)));
    }
}

#[test]
fn convert_replaces_nothing_that_it_should_not() {
    let folder = folder();
    std::fs::write(folder.path().join("old.npy"), "old").unwrap();
    let contents =
        || ["in.safetensors", "old.npy"].map(|name| std::fs::read(folder.path().join(name)).unwrap());
    let before = contents();
    for (arguments, said) in [
        ("old.npy", "old.npy: it exists already; add --overwrite"),
        ("old.npy --overwrite --dtype f16", "the value 7e4 overflows f16; convert it to bf16"),
        ("in.safetensors --dtype f16", "overflows f16"),
        ("new.npy --dtype f16", "overflows f16"),
    ] {
        let (code, text) = run(folder.path(), &format!("convert in.safetensors {arguments}"));
        assert!(code == 1 && text.contains(said) && text.lines().count() == 1, "{text}");
        assert_eq!((contents(), folder.path().read_dir().unwrap().count()), (before.clone(), 2));
    }
}

#[test]
fn exit_codes_tell_a_bad_file_from_bad_usage() {
    let folder = folder();
    assert_eq!(run(folder.path(), "inspect absent.npy"), (1, "error: absent.npy: no such file\n".into()));
    assert_eq!(run(folder.path(), "convert in.safetensors out.npy --keep-dtype --dtype f16").0, 2);
}
