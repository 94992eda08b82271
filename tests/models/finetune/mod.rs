//! Fine-tuning: what its tests share.

mod counting;
mod data;
mod evaluating;
mod failures;
mod formats;
mod learning;
mod outputs;
mod resuming;

use brainfloat::{Dataset, Error, FinetuneOptions, ScheduleKind, Training, TrainingReport};
use serde_json::json;

use super::adapters::*;
use super::*;

const MISTRAL: &str = "families/mistral";

/// The settings of `make_lora.py`.
fn pefts_options() -> FinetuneOptions {
    let options = FinetuneOptions::default().steps(20).batch_size(3).max_length(96).shuffle(false);
    options.learning_rate(0.01).warmup(3).weight_decay(0.1).max_grad_norm(0.5)
}

fn data() -> Dataset {
    Dataset::read(fixture("lora/data.jsonl")).unwrap()
}

pub(super) fn with_tokenizer(name: &str) -> Scratch {
    let copy =
        |scratch: Scratch, file| scratch.write(file, std::fs::read(fixture("lora").join(file)).unwrap());
    ["tokenizer.json", "tokenizer_config.json"].into_iter().fold(Scratch::of(name), copy)
}

fn adapted(device: &Device, name: &str) -> Model {
    load_with(device, with_tokenizer(name).path(), &adapter_of(name)).unwrap()
}

fn finish(training: &mut Training) -> brainfloat::Result<TrainingReport> {
    while block_on(training.next())?.is_some() {}
    Ok(training.report().clone())
}

fn losses(model: &Model, data: &Dataset, options: &FinetuneOptions) -> Vec<f32> {
    finish(&mut model.finetune(data, None, options).unwrap()).unwrap().losses
}

#[track_caller]
fn assert_near(got: &[f32], expected: &[f32], share: f32, what: &str) {
    assert_eq!(got.len(), expected.len());
    let errors = got.iter().zip(expected).map(|(got, expected)| (got / expected - 1.0).abs());
    println!("{what}: off by at most {:.1e}", errors.clone().fold(0.0, f32::max));
    assert!(errors.into_iter().all(|error| error < share), "{what}: {got:?}, not {expected:?}");
}

/// `finetune` on the CPU, with the fixture's data.
fn command(model: &Scratch, out: &Path, flags: &str) -> Command {
    let data = text(fixture("lora/data.jsonl"));
    let mut command =
        brainfloat(&["finetune", "--model", model.path(), "--data", &data, "--out", &text(out)]);
    command.args("--backend cpu --json --max-length 96".split(' ')).args(flags.split_whitespace());
    command
}
