//! `evaluate`.

use std::path::PathBuf;

use crate::{Dataset, EvaluateOptions, EvaluatedExample, EvaluationReport, Model, Split, StopReason};
use serde_json::json;

use crate::cli::Outcome;
use crate::cli::data::DataKeys;
use crate::cli::report::print_model_report;
use crate::cli::shared::Shared;
use crate::cli::terminal::{bar, escaped, print, print_table};

/// The characters of a prompt that are shown. Its end is what asks.
const PROMPT_SHOWN: usize = 200;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  brainfloat evaluate --lora my-adapter --data test.jsonl
  brainfloat evaluate --data tickets.csv --prompt-key text --completion-key label --json")]
pub struct Evaluate {
    /// Held-out examples, in any form that `finetune` takes; of a folder, its test or validation file
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    #[command(flatten)]
    keys: DataKeys,
    /// The most tokens in an answer [default: twice the expected one's, and at least 256]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
}

impl Evaluate {
    pub async fn run(self, shared: &Shared) -> Outcome {
        let data = Dataset::read_with(Split::Test.require_in(&self.data)?, &self.keys.options())?;
        let model = shared.model().await?;
        let report = self.measure(&model, &data, "answering").await?;
        let mut base = None;
        if shared.lora.is_some() {
            base =
                Some(self.measure(&model.without_adapter(), &data, "answering without the adapter").await?);
        }
        if shared.json {
            let mut object = json!(report);
            if let Some(base) = base {
                object["base"] = json!(base);
            }
            return print_model_report(&model, object);
        }
        for example in &report.examples {
            let mut without = base.iter().flat_map(|base| &base.examples);
            print_example(
                example,
                without.find(|other| other.line == example.line && other.prompt == example.prompt),
            )?;
        }
        let rows = match &base {
            Some(base) => vec![summary("with the adapter", &report), summary("without it", base)],
            None => vec![summary("the model", &report)],
        };
        print_table(&["", "loss", "exact matches"], 1, rows)
    }

    async fn measure(&self, model: &Model, data: &Dataset, label: &'static str) -> Outcome<EvaluationReport> {
        let mut evaluation = model.evaluate(data, &EvaluateOptions::default().max_tokens(self.max_tokens))?;
        let bar =
            bar("{msg} {pos}/{len} {wide_bar} {eta}", evaluation.questions() as u64).with_message(label);
        bar.tick();
        while evaluation.next().await?.is_some() {
            bar.inc(1);
        }
        bar.set_message("measuring the loss");
        Ok(evaluation.finish().await?)
    }
}

fn print_example(example: &EvaluatedExample, without_adapter: Option<&EvaluatedExample>) -> Outcome {
    let line = |label: &str, text: &str| print(&format!("  {label:<17}{}\n", escaped(text.trim(), &[])));
    let answer = |label: &str, example: &EvaluatedExample| {
        let cut_off = matches!(example.stop_reason, StopReason::Length | StopReason::Context);
        let verdict = if example.matches { "right" } else { "wrong" };
        line(
            &format!("{label}, {verdict}"),
            &format!("{}{}", example.answer, if cut_off { " (cut off)" } else { "" }),
        )
    };
    let prompt = match example.prompt.char_indices().nth_back(PROMPT_SHOWN) {
        Some((at, _)) => format!("…{}", &example.prompt[at..]),
        None => example.prompt.clone(),
    };
    print(&format!("line {}\n", example.line))?;
    line("prompt", &prompt)?;
    line("expected", &example.expected)?;
    match without_adapter {
        Some(base) => {
            answer("adapter", example)?;
            answer("base", base)?;
        }
        None => answer("answer", example)?,
    }
    print("\n")
}

fn summary(name: &str, report: &EvaluationReport) -> Vec<String> {
    let right = report.examples.iter().filter(|example| example.matches).count();
    let matches = match report.exact_match {
        Some(share) => format!("{right} of {} ({:.0}%)", report.examples.len(), 100.0 * share),
        None => "none to give: the data has only texts".into(),
    };
    vec![name.into(), format!("{:.4}", report.loss), matches]
}
