//! Models, through the library and through the binary.

mod adapters;
mod bad_input;
mod batches;
mod cache;
mod chat;
mod checkpoints;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod compress;
mod defaults;
mod embeddings;
mod families;
mod finetune;
mod foreign_adapters;
mod generation;
mod mlx;
mod real;
mod sizes;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use brainfloat::{DType, Device, LoadOptions, Model, Tensor};
use common::*;
use serde_json::Value;
use tempfile::TempDir;

fn load(device: &Device, folder: impl AsRef<Path>) -> Model {
    block_on(Model::load(device, folder.as_ref().to_str().unwrap(), &LoadOptions::default())).unwrap()
}

fn tensors(path: impl AsRef<Path>) -> Vec<(String, Tensor)> {
    block_on(devices()[1].load(path)).unwrap()
}

/// One of the tensors that transformers gave for a tiny model.
fn expected(model: &str, name: &str) -> Tensor {
    tensors(fixture(model).join("expected.safetensors")).into_iter().find(|entry| entry.0 == name).unwrap().1
}

fn expected_ids(model: &str, name: &str) -> Vec<u32> {
    block_on(expected(model, name).to_bits()).unwrap()
}

fn logits(model: &Model, ids: &[u32]) -> Vec<f32> {
    let mut all = Vec::new();
    block_on(model.score_with_logits(ids, |rows| {
        all.extend_from_slice(rows);
        Ok(())
    }))
    .unwrap();
    all
}

fn largest_difference(a: &[f32], b: &[f32]) -> f32 {
    assert!(a.len() == b.len() && a.iter().chain(b).all(|value| value.is_finite()));
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
}

fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn ids_of(value: &Value) -> Vec<u32> {
    serde_json::from_value(value.clone()).unwrap()
}

/// A copy of a fixture, to be changed.
struct Scratch(TempDir);

impl Scratch {
    fn of(model: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for entry in std::fs::read_dir(fixture(model)).unwrap().map(Result::unwrap) {
            std::fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
        }
        Self(folder)
    }

    fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    fn set(self, file: &str, key: &str, value: impl Into<Value>) -> Self {
        let mut json = read_json(self.0.path().join(file));
        json[key] = value.into();
        self.write(file, json.to_string())
    }

    fn write(self, file: &str, bytes: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.0.path().join(file), bytes).unwrap();
        self
    }

    fn remove(self, file: &str) -> Self {
        std::fs::remove_file(self.0.path().join(file)).unwrap();
        self
    }

    fn weights(self, change: impl FnOnce(&mut Vec<(String, Tensor)>)) -> Self {
        let path = self.0.path().join("model.safetensors");
        let mut weights = tensors(&path);
        change(&mut weights);
        block_on(brainfloat::save(path, &weights)).unwrap();
        self
    }

    /// Multiplies the weight whose name ends so.
    fn scale(self, name: &str, factor: f64) -> Self {
        self.weights(|weights| {
            let weight = &mut weights.iter_mut().find(|entry| entry.0.ends_with(name)).unwrap().1;
            *weight = weight.mul(factor).unwrap();
        })
    }
}

fn brainfloat(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_brainfloat"));
    command.args(args);
    command
}

fn run_with_stdin(command: &mut Command, stdin: &str) -> Output {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

#[track_caller]
fn json_of(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn run_json(args: &[&str]) -> Value {
    json_of(brainfloat(args).arg("--json").output().unwrap())
}

/// The command exits with 1, prints no result, and ends with one line that has each of `causes`.
#[track_caller]
fn assert_fails(command: &mut Command, causes: &[&str]) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let lines: Vec<_> = stderr.lines().filter(|line| !line.starts_with("note: ")).collect();
    assert!(
        output.status.code() == Some(1) && output.stdout.is_empty() && lines.len() == 1,
        "{command:?}: {stderr}"
    );
    assert!(
        lines[0].starts_with("error: ") && causes.iter().all(|cause| lines[0].contains(cause)),
        "{stderr}"
    );
}

/// Hides every Vulkan driver, and leaves wgpu nothing else to try.
fn without_gpu(mut command: Command) -> Command {
    command.env("WGPU_BACKEND", "vulkan").env("VK_DRIVER_FILES", "none").env("VK_ICD_FILENAMES", "none");
    command
}

fn wide(device: &Device) -> Device {
    device.with_dtype(DType::F32)
}
