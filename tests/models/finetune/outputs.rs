//! What becomes of the files in `--out` when runs fail, are killed, or meet.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStderr};

use super::*;

/// Every entry of a folder, hidden ones too.
fn contents(folder: impl AsRef<Path>) -> BTreeMap<std::ffi::OsString, Option<Vec<u8>>> {
    let entries = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), std::fs::read(entry.path()).ok())).collect()
}

/// A run that has made three steps, and waits for its notes to be read. It is killed when this is dropped.
struct Running(Child, #[allow(dead_code, reason = "it keeps the pipe open")] Lines<BufReader<ChildStderr>>);

impl Running {
    fn start(mut command: Command) -> Self {
        let mut child = command.args(["--steps", "1000000"]).stderr(Stdio::piped()).spawn().unwrap();
        let mut notes = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(notes.by_ref().any(|line| line.unwrap().starts_with("note: step 3/")));
        Self(child, notes)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn a_second_run_on_one_folder_is_refused_and_the_first_has_a_checkpoint_after_its_first_step() {
    let (model, parent) = (with_tokenizer(MISTRAL), tempfile::tempdir().unwrap());
    let out = parent.path().join("new");
    let run = |flags| command(&model, &out, &format!("--schedule constant --save-every 500000 {flags}"));
    let first = Running::start(run(""));
    for flags in ["", "--overwrite", "--resume"] {
        assert_fails(&mut run(flags), &["another run is writing"]);
    }
    drop(first);
    let resumed = run("--resume --steps 2").output().unwrap();
    assert!(
        resumed.status.success()
            && String::from_utf8_lossy(&resumed.stderr).contains("resuming after step 1\n")
    );
}

#[test]
fn an_older_run_stands_whole_until_the_one_that_replaces_it_has_ended_well() {
    let (model, out) = (with_tokenizer(MISTRAL), tempfile::tempdir().unwrap());
    let run = |flags: &str| command(&model, out.path(), flags);
    json_of(run("--steps 2").output().unwrap());
    std::fs::write(out.path().join("chat_template.jinja"), "the older adapter's own").unwrap();
    let older = contents(&out);
    for flags in ["--warmup 0 --save-every 100", "--warmup 1 --save-every 1", "--warmup 0 --steps 1"] {
        assert_fails(
            &mut run(&format!("--overwrite --learning-rate 1e30 {flags}")),
            &["not finite", "is as it was"],
        );
        assert!(contents(&out) == older, "{flags}");
    }

    let newer = "--rank 2 --schedule constant --save-every 500000";
    drop(Running::start(run(&format!("--overwrite {newer}"))));
    assert!(older.iter().all(|(name, bytes)| contents(&out)[name] == *bytes));
    json_of(run(&format!("--resume --steps 3 {newer}")).output().unwrap());
    assert_eq!(read_json(out.path().join("adapter_config.json"))["r"], 2);
    let names: Vec<_> = contents(&out).into_keys().collect();
    assert_eq!(names, ["adapter_config.json", "adapter_model.safetensors", "checkpoint.safetensors"]);
}

#[test]
fn a_run_that_never_starts_leaves_no_folder_and_spares_its_model() {
    let (model, parent) = (with_tokenizer(MISTRAL), tempfile::tempdir().unwrap());
    assert_fails(&mut command(&model, &parent.path().join("a/b"), "--targets none"), &["targets among"]);
    assert!(contents(&parent).is_empty());
    let before = contents(model.path());
    assert_fails(&mut command(&model, model.0.path(), "--overwrite"), &["holds a model"]);
    assert!(contents(model.path()) == before);
}
