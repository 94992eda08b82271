//! `quantize`, which needs no device.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::QuantizeOptions;
use crate::cli::Outcome;
use crate::cli::merge::claim_folder;
use crate::cli::shared::Shared;
use crate::cli::terminal::{argument, print, print_json, progress_bars};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  brainfloat quantize --model HuggingFaceTB/SmolLM2-1.7B-Instruct --bits 4 --out small"
)]
pub struct Quantize {
    /// The folder for the model
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The bits of a weight
    #[arg(long, default_value = "4", value_parser = one_of(&["4", "8"]))]
    bits: u32,
    /// How many weights share a scale and a bias
    #[arg(long, default_value = "64", value_parser = one_of(&["32", "64", "128"]))]
    group_size: u32,
    /// Replace the model in --out
    #[arg(long)]
    overwrite: bool,
}

fn one_of(numbers: &'static [&str]) -> impl TypedValueParser<Value = u32> {
    PossibleValuesParser::new(numbers).try_map(|number| number.parse())
}

impl Quantize {
    pub async fn run(self, shared: &Shared) -> Outcome {
        let _folder = claim_folder(&self.out, self.overwrite)?;
        let options = QuantizeOptions::default()
            .bits(self.bits)
            .group_size(self.group_size)
            .dtype(shared.dtype)
            .revision(shared.revision.clone());
        let report =
            crate::quantize(&shared.model_name().await?, &self.out, &options, progress_bars()).await?;
        if shared.json {
            return print_json(&report);
        }
        print(&format!(
            "Quantised {} matrices, to {:.3} bits a weight and {:.0} MB in all; use the model with --model {}\n",
            report.quantized,
            report.bits_per_weight,
            report.weight_bytes as f64 / 1e6,
            argument(&self.out)
        ))
    }
}
