//! `inspect` and `convert`. Neither needs a device.

use std::path::PathBuf;

use crate::{ConvertOptions, DType};

use crate::cli::Outcome;
use crate::cli::shared::Shared;
use crate::cli::terminal::{escaped, print, print_json, print_table, tell};

#[derive(clap::Args)]
#[command(after_help = "Example:
  brainfloat inspect model.safetensors")]
pub struct Inspect {
    /// A safetensors or .npy file
    file: PathBuf,
}

impl Inspect {
    pub fn run(self, shared: &Shared) -> Outcome {
        let report = crate::inspect(&self.file)?;
        if shared.json {
            return print_json(&report);
        }
        let rows = report.tensors.iter().map(|tensor| {
            let range = [tensor.min, tensor.max].map(|value| value.map(figure));
            let counts = [tensor.nan, tensor.inf, tensor.over_f16, tensor.under_f16]
                .map(|count| count.map(|n| n.to_string()));
            let figures = range.into_iter().chain(counts).map(|cell| cell.unwrap_or_else(|| "-".into()));
            let about = [tensor.name.clone(), tensor.dtype.clone(), format!("{:?}", tensor.shape)];
            about.into_iter().chain(figures).collect()
        });
        print_table(
            &["name", "dtype", "shape", "min", "max", "nan", "inf", "over fp16", "under fp16"],
            3,
            rows,
        )?;
        let over: u64 = report.tensors.iter().filter_map(|tensor| tensor.over_f16).sum();
        let under: u64 = report.tensors.iter().filter_map(|tensor| tensor.under_f16).sum();
        print(&format!(
            "\n{}; fp16 would overflow on {}, and turn {under} to zero.\n",
            count(report.tensors.len() as u64, "tensor"),
            count(over, "value")
        ))?;
        let unchecked = report.tensors.iter().filter(|tensor| tensor.over_f16.is_none()).count();
        if unchecked > 0 {
            print(&format!(
                "That leaves out {} whose type is not decoded.\n",
                count(unchecked as u64, "tensor")
            ))?;
        }
        let line = |(key, value)| print(&format!("metadata {}\n", escaped(&format!("{key}: {value}"), &[])));
        report.metadata.iter().try_for_each(line)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  brainfloat convert model.safetensors small.safetensors --dtype bf16
  brainfloat convert array.npy array.safetensors --keep-dtype")]
pub struct Convert {
    /// A safetensors or .npy file
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write, ending in .safetensors or .npy; it may be IN
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// Change only the format, and leave floats in their own types instead of --dtype
    #[arg(long, conflicts_with = "dtype")]
    keep_dtype: bool,
    /// Replace OUT if it is another file that exists
    #[arg(long)]
    overwrite: bool,
}

impl Convert {
    pub fn run(self, shared: &Shared) -> Outcome {
        let dtype = (!self.keep_dtype).then_some(shared.dtype.unwrap_or(DType::BF16));
        let options = ConvertOptions::default().dtype(dtype).overwrite(self.overwrite);
        let report = crate::convert_with(&self.input, &self.output, &options)?;
        if report.metadata_dropped {
            tell("note", "npy holds no metadata, so it was left out");
        }
        if shared.json {
            return print_json(&report);
        }
        let [converted, kept] = [report.converted, report.kept].map(|n| count(n as u64, "tensor"));
        print(&match dtype {
            None => format!("Copied {kept}.\n"),
            Some(dtype) => format!(
                "Converted {converted} to {dtype} and kept {}; {} flushed to zero.\n",
                report.kept,
                count(report.flushed_to_zero, "value")
            ),
        })
    }
}

/// A whole number in full, and any other to five digits.
fn figure(value: f64) -> String {
    match value.abs() {
        ..1e10 if value.fract() == 0.0 => value.to_string(),
        size @ 1e-3..1e5 => format!("{value:.*}", (4.0 - size.log10().floor()) as usize),
        _ => format!("{value:.4e}"),
    }
}

fn count(n: u64, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}
