//! `audit`.

use crate::{DType, GenerateOptions};

use crate::cli::generate::PromptArgs;
use crate::cli::report::print_report;
use crate::cli::shared::Shared;
use crate::cli::terminal::{print, print_table};
use crate::cli::{Failure, Outcome};

const F16_MAX: f32 = 65_504.0;
/// The bars are logarithmic, from 1 on.
const CELLS_PER_DOUBLING: f32 = 2.0;
const MAX_CELLS: usize = 44;

#[derive(clap::Args)]
#[command(after_help = "Example:
  brainfloat audit --model google/flan-t5-small \"Translate to German: Good morning.\"")]
pub struct Audit {
    #[command(flatten)]
    prompt: PromptArgs,
    /// How many tokens of the answer to run too [default: 16]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
}

fn cells(value: f32) -> usize {
    ((value.max(1.0).log2() * CELLS_PER_DOUBLING).ceil() as usize).min(MAX_CELLS)
}

/// A bar with a mark where fp16 ends.
fn bar(value: f32) -> String {
    let limit = cells(F16_MAX);
    let length = cells(value);
    format!("{:<limit$}│{}", "█".repeat(length.min(limit)), "█".repeat(length.saturating_sub(limit)))
}

impl Audit {
    pub async fn run(self, shared: &Shared) -> Outcome {
        if shared.activations != DType::F32 {
            return Err(Failure::Usage(
                "`audit` measures activations in f32; leave --activations out".into(),
            ));
        }
        let prompt = self.prompt.read()?;
        let model = shared.model().await?;
        let options = GenerateOptions::default().raw(self.prompt.raw).max_tokens(self.max_tokens);
        let audit = model.audit(prompt, &options).await?;
        if shared.json {
            return print_report(model.device(), &audit);
        }
        let scale = format!("{:<1$}│", "log scale, to fp16's 65,504", cells(F16_MAX));
        let rows = audit.layers.iter().map(|layer| {
            let verdict = if layer.f16_safe { "" } else { "overflows" };
            vec![layer.name.clone(), bar(layer.max_abs), format!("{:.1}", layer.max_abs), verdict.to_owned()]
        });
        print_table(&["layer", &scale, "largest", ""], 2, rows)?;
        let peak = audit.layers.iter().map(|layer| layer.max_abs).fold(0.0, f32::max) / F16_MAX;
        print(&match audit.layers.iter().filter(|layer| !layer.f16_safe).count() {
            0 => format!(
                "\nfp16 holds every layer on this prompt; the peak is {:.1}% of its limit.\n",
                peak * 100.0
            ),
            count => format!(
                "\nfp16 overflows in {count} of {} layers, by up to {peak:.1} times. Use bf16.\n",
                audit.layers.len()
            ),
        })
    }
}
