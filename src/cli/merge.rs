//! `merge`, which needs no device.

use std::path::{Path, PathBuf};

use crate::{DType, MergeOptions};

use crate::cli::shared::Shared;
use crate::cli::terminal::{argument, print, print_json, progress_bars, tell};
use crate::cli::{Failure, Outcome};
use crate::formats::OutputFolder;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  brainfloat merge --lora my-adapter --out my-model")]
pub struct Merge {
    /// The folder for the model, whose weights are f32 unless --dtype says otherwise
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Replace the model in --out
    #[arg(long)]
    overwrite: bool,
}

/// Locks the folder that a model is to be written into.
pub fn claim_folder(out: &Path, overwrite: bool) -> Outcome<OutputFolder> {
    let folder = OutputFolder::claim(out)?;
    if folder.is_occupied() && !overwrite {
        let way_out = "add --overwrite to replace it, or name another folder";
        return Err(Failure::Error(format!("{} already exists and is not empty; {way_out}", out.display())));
    }
    folder.sweep();
    Ok(folder)
}

impl Merge {
    pub async fn run(self, shared: &Shared) -> Outcome {
        let dtype = shared.dtype.unwrap_or(DType::F32);
        let lora = shared
            .lora
            .as_ref()
            .ok_or_else(|| Failure::Usage("name the adapter to merge with --lora".into()))?;
        let _folder = claim_folder(&self.out, self.overwrite)?;
        let options = MergeOptions::default().dtype(dtype).revision(shared.revision.clone());
        let report =
            crate::merge(&shared.model_name().await?, lora, &self.out, options, progress_bars()).await?;
        if dtype != DType::F32 && report.relative_error > 0.0 {
            let lost = 100.0 * report.rounded_away as f64 / report.changed as f64;
            let error = 100.0 * report.relative_error;
            let cost = format!(
                "{dtype} rounded away {lost:.1}% of the adapter's changes, and its error is {error:.1}% of their size"
            );
            tell("warning", &format!("{cost}; without --dtype they are all kept"));
        }
        if shared.json {
            return print_json(&report);
        }
        let out = argument(&self.out);
        print(&format!(
            "Merged the adapter into {} matrices; use the model with --model {out}\n",
            report.merged
        ))
    }
}
