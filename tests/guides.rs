//! Runs the shell blocks of docs/guides/command-line.md, in order and as they are written.
//! The Rust guide's blocks run as doctests; see the end of src/lib.rs.
#![cfg(all(feature = "cli", unix))]

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

const GUIDE: &str = include_str!("../docs/guides/command-line.md");

fn shell_blocks() -> impl Iterator<Item = &'static str> {
    GUIDE.split("```sh\n").skip(1).map(|rest| rest.split_once("\n```").expect("a block is closed").0)
}

/// Copies only the first records of the example data, so that the guide's training takes three short steps.
fn copy_examples(folder: &Path) {
    let from = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/data");
    let to = folder.join("examples/data");
    fs::create_dir_all(&to).unwrap();
    for (file, records) in [("train.jsonl", 2), ("validation.jsonl", 1)] {
        let text = fs::read_to_string(from.join(file)).unwrap();
        let start: String = text.split_inclusive('\n').take(records).collect();
        fs::write(to.join(file), start).unwrap();
    }
}

/// Runs a block in `folder` with the built binary first on the path, and gives what it prints.
fn run(block: &str, folder: &Path) -> String {
    let binaries = Path::new(env!("CARGO_BIN_EXE_brainfloat")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    bash.args(["-e", "-o", "pipefail", "-c", block]);
    let output = bash.current_dir(folder).env("PATH", path).stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{block}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_has(printed: &str, parts: &[&str]) {
    for part in parts {
        assert!(printed.contains(part), "{part:?} is not in {printed:?}");
    }
}

#[test]
fn the_command_line_guide_runs() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    copy_examples(folder);
    let outputs: Vec<_> = shell_blocks().map(|block| run(block, folder)).collect();
    let [asked, piped, _chat, _batch, dry_run, trained, adapted, evaluated] = &outputs[..] else {
        panic!("the guide has {} blocks, and this test knows eight", outputs.len());
    };

    assert_eq!(asked, "The capital of Spain is Madrid.\n");
    assert!(!piped.trim().is_empty());

    let lines = fs::read_to_string(folder.join("answers.jsonl")).unwrap();
    let answers: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let expected = [("Madrid", "eos"), ("blue", "length"), ("Rome", "eos")];
    assert_eq!(answers.len(), expected.len());
    for (answer, (word, stop_reason)) in answers.iter().zip(expected) {
        assert_has(answer["text"].as_str().unwrap(), &[word]);
        assert_eq!(answer["stop_reason"], stop_reason);
    }

    assert_has(dry_run, &["is JSON Lines; 2 records", "⟦Ahoy, matey! Paris, on the river Seine."]);
    assert_has(trained, &["3 steps on 2 examples", "validation loss", "use it with --lora captain"]);
    assert!(!adapted.trim().is_empty());
    assert_has(evaluated, &["base, wrong      The capital of Italy is Rome."]);
    let loss = |label: &str| -> f32 {
        let row = evaluated.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        row.split_whitespace().next().unwrap().parse().unwrap()
    };
    assert!(loss("with the adapter") < loss("without it"), "{evaluated}");
}
