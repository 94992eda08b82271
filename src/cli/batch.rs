//! `generate --input`: many prompts, with one load of the model.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use serde_json::{Value, json};

use crate::cli::input::read_file_or_stdin;
use crate::cli::report::print_model_report;
use crate::cli::shared::Shared;
use crate::cli::terminal::{bar, print_json, tell};
use crate::cli::{Failure, Outcome};
use crate::train::read_prompts;
use crate::{EngineOptions, Event, GenerateOptions, StopReason};

/// Prints the answers in the order of the prompts, each as soon as those before it are done.
pub async fn run(input: &Path, options: &GenerateOptions, shared: &Shared) -> Outcome {
    let (name, text) = read_file_or_stdin(input)?;
    let (lines, prompts): (Vec<_>, Vec<_>) = read_prompts(&name, &text)?.into_iter().unzip();
    let at_line =
        |index: usize, cause: &dyn std::fmt::Display| format!("{name}: line {}: {cause}", lines[index]);

    let model = shared.model().await?;
    // An empty batch checks the options, so that a fault in them is not blamed on a line.
    model.generate_batch([""; 0], options).await?;
    if options.schema.is_some() {
        model.prepare(vec![0].into(), &GenerateOptions::default().schema(options.schema.clone()))?;
    }
    let mut engine = model.engine(&EngineOptions::default().batch_size(options.batch_size))?;
    for (index, prompt) in prompts.into_iter().enumerate() {
        engine.submit(prompt, options).map_err(|error| Failure::Error(at_line(index, &error)))?;
    }

    let progress = bar("answering {wide_bar} {pos}/{len} {eta}", lines.len() as u64);
    let start = Instant::now();
    let mut results: BTreeMap<usize, Value> = BTreeMap::new();
    let mut failures = BTreeMap::new();
    let (mut printed, mut tokens, mut cut_off) = (0, 0, 0);
    while !engine.is_idle() {
        for (id, event) in engine.step().await? {
            let result = match event {
                Event::Finished(answer) => {
                    tokens += answer.tokens.len();
                    cut_off += usize::from(matches!(
                        answer.stop_reason,
                        Some(StopReason::Length | StopReason::Context)
                    ));
                    json!(answer)
                }
                Event::Failed(error) => {
                    failures.insert(id.index(), at_line(id.index(), &error));
                    json!({ "error": error.to_string() })
                }
                Event::Prompt(_) | Event::Chunk(_) => continue,
            };
            results.insert(id.index(), result);
            progress.inc(1);
        }
        while !shared.json
            && let Some(result) = results.remove(&printed)
        {
            progress.suspend(|| print_json(&result))?;
            printed += 1;
        }
    }
    drop(progress);

    if shared.json {
        let tokens_per_s = tokens as f64 / start.elapsed().as_secs_f64();
        let results: Vec<_> = results.into_values().collect();
        print_model_report(&model, json!({ "results": results, "tokens_per_s": tokens_per_s }))?;
    } else if cut_off > 0 {
        tell(
            "note",
            &format!("{cut_off} of {} answers were cut off; `stop_reason` says by what", lines.len()),
        );
    }
    match failures.first_key_value() {
        Some((_, first)) => {
            Err(Failure::Error(format!("{first} ({} of {} prompts failed)", failures.len(), lines.len())))
        }
        None => Ok(()),
    }
}
