//! `finetune`.

mod dry_run;
mod meter;

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use crate::{
    Dataset, EarlierRun, FinetuneOptions, Model, RunFolder, SavedRun, ScheduleKind, Split, Training,
    TrainingReport,
};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use meter::Meter;

use crate::cli::data::DataKeys;
use crate::cli::report::print_report;
use crate::cli::shared::{Shared, number};
use crate::cli::signals::{self, Response};
use crate::cli::terminal::{argument, print, tell};
use crate::cli::{Failure, Outcome};

const EXAMPLES: &str = "Examples:
  brainfloat finetune --data chats.jsonl --dry-run
  brainfloat finetune --data chats.jsonl --out my-adapter
  brainfloat finetune --data chats.jsonl --out my-adapter --resume
  brainfloat generate --lora my-adapter \"Why is the sky blue?\"";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Finetune {
    /// The examples: JSON Lines, JSON, CSV, TSV or plain text, or a folder with train.jsonl and valid.jsonl
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    #[command(flatten)]
    keys: DataKeys,
    /// The folder for the adapter and its checkpoint
    #[arg(long, value_name = "DIR", required_unless_present = "dry_run")]
    out: Option<PathBuf>,
    /// Train nothing; say how the data was understood, and show the first examples with the tokens that count
    #[arg(long)]
    dry_run: bool,
    /// Examples to measure the loss on, and not to learn from
    #[arg(long, value_name = "FILE")]
    validation: Option<PathBuf>,
    /// How many updates to make [default: three passes over the data]
    #[arg(long, value_name = "N")]
    steps: Option<NonZeroU32>,
    /// The examples in one update
    #[arg(long, value_name = "N", default_value = "4")]
    batch_size: NonZeroUsize,
    /// Cut an example after this many tokens [default: cut nothing]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    max_length: Option<u32>,
    /// AdamW's highest rate
    #[arg(long, value_name = "X", default_value = "0.001", value_parser = amount())]
    learning_rate: f64,
    /// What the rate does after the warm-up
    #[arg(long, default_value = "cosine", ignore_case = true, value_parser = schedule())]
    schedule: ScheduleKind,
    /// The steps over which the rate rises from zero [default: a tenth with cosine, none with constant]
    #[arg(long, value_name = "STEPS")]
    warmup: Option<u32>,
    /// AdamW's weight decay
    #[arg(long, value_name = "X", default_value = "0.01", value_parser = amount())]
    weight_decay: f64,
    /// Scale the gradients down to at most this norm; 0 is off
    #[arg(long, value_name = "X", default_value = "1", value_parser = amount())]
    max_grad_norm: f64,
    /// The adapter's rank [default: that of --lora, or 8]
    #[arg(long, value_name = "R", value_parser = clap::value_parser!(u16).range(1..=1024))]
    rank: Option<u16>,
    /// The adapter is scaled by this over the rank [default: that of --lora, or twice the rank]
    #[arg(long, value_name = "X", value_parser = number("a positive number", |n| n > 0.0))]
    alpha: Option<f64>,
    /// The modules to adapt [default: those of --lora, or every linear one]
    #[arg(long, value_name = "q_proj,v_proj", value_delimiter = ',')]
    targets: Vec<String>,
    /// Take the examples in the file's order
    #[arg(long)]
    no_shuffle: bool,
    /// Decides the adapter's first weights, and the order
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// The steps between validation losses [default: a quarter of the run]
    #[arg(long, value_name = "STEPS")]
    validate_every: Option<NonZeroU32>,
    /// The steps between checkpoints after the first step's [default: 30 seconds' worth]
    #[arg(long, value_name = "STEPS")]
    save_every: Option<NonZeroU32>,
    /// The most activations to keep for the backward pass [default: 336, or a quarter of the weights]
    #[arg(long, value_name = "MB")]
    activation_memory: Option<u32>,
    /// Go on from the checkpoint in --out; give the same flags as before
    #[arg(long)]
    resume: bool,
    /// Replace the adapter in --out, once this run has ended well
    #[arg(long, conflicts_with = "resume")]
    overwrite: bool,
}

fn amount() -> impl TypedValueParser<Value = f64> {
    number("a number from 0 on", |n| n >= 0.0)
}

fn schedule() -> impl TypedValueParser<Value = ScheduleKind> {
    PossibleValuesParser::new(["constant", "cosine"])
        .try_map(|name| serde_json::from_value(name.to_lowercase().into()))
}

impl Finetune {
    fn options(&self, saved: Option<&SavedRun>) -> FinetuneOptions {
        FinetuneOptions::default()
            .steps(self.steps.map(u32::from))
            .batch_size(self.batch_size.into())
            .max_length(
                self.max_length.map(|length| length as usize).or(saved.and_then(SavedRun::max_length)),
            )
            .learning_rate(self.learning_rate)
            .schedule(self.schedule)
            .warmup(self.warmup)
            .weight_decay(self.weight_decay)
            .max_grad_norm(self.max_grad_norm)
            .rank(self.rank.map(usize::from))
            .alpha(self.alpha)
            .targets(self.targets.iter().map(|target| target.trim().to_owned()).collect())
            .shuffle(!self.no_shuffle)
            .seed(self.seed)
            .validate_every(self.validate_every.map(u32::from))
            .activation_bytes(self.activation_memory.map(|megabytes| u64::from(megabytes) * 1_000_000))
    }

    /// Reads the data, and loads the model for it as the `saved` run had it.
    async fn start(&self, shared: &Shared, saved: Option<&SavedRun>) -> Outcome<(Model, Training)> {
        let keys = self.keys.options();
        let data = Dataset::read_with(&self.data, &keys)?;
        let mut validation = None;
        if let Some(path) = &self.validation {
            validation = Some(Dataset::read_with(Split::Validation.require_in(path)?, &keys)?);
        }
        let mut shared = shared.clone();
        shared.dtype = shared.dtype.or(saved.and_then(SavedRun::dtype));
        let model = shared.model().await?;
        let training = model.finetune(&data, validation.as_ref(), &self.options(saved))?;
        announce_cuts(training.report());
        Ok((model, training))
    }

    pub async fn run(self, shared: &Shared) -> Outcome {
        let Some(out) = self.out.as_ref().filter(|_| !self.dry_run) else {
            let (model, training) = self.start(shared, None).await?;
            return dry_run::show(&model, &training, shared.json);
        };
        let earlier = match (self.resume, self.overwrite) {
            (true, _) => EarlierRun::Resume,
            (_, true) => EarlierRun::Overwrite,
            _ => EarlierRun::Refuse,
        };
        let mut folder =
            RunFolder::claim_for(out, earlier, ["--resume", "--overwrite"])?.save_every(self.save_every);
        let (model, mut training) = self.start(shared, folder.saved()).await?;
        if folder.begin(&mut training).await? {
            tell("note", &format!("resuming after step {}", training.report().losses.len()));
        } else if self.resume {
            tell(
                "note",
                &format!("{} has no checkpoint yet, so the run starts from its beginning", out.display()),
            );
        }
        train(&mut training, &mut folder, out).await?;

        let report = training.report();
        if shared.json {
            let mut object = serde_json::json!(report);
            object["weight_bytes"] = model.weight_bytes().into();
            return print_report(model.device(), object);
        }
        let first = report.losses[0];
        let last = report.losses[report.losses.len() - 1];
        print(&format!(
            "{} steps on {} examples; loss {first:.4} to {last:.4}",
            report.steps, report.examples
        ))?;
        if let [first, .., last] = &report.validation_losses[..] {
            print(&format!("; validation loss {:.4} to {:.4}", first.loss, last.loss))?;
        }
        // An adapter records its model's name, and not the revision.
        let revision = shared.revision.as_ref().map(|revision| format!(" --revision {}", argument(revision)));
        print(&format!(
            "\nSaved the adapter; use it with --lora {}{}\n",
            argument(out),
            revision.unwrap_or_default()
        ))
    }
}

/// Runs to the end, or until Ctrl-C.
async fn train(training: &mut Training, folder: &mut RunFolder, out: &Path) -> Outcome {
    signals::respond(Response::WindDown("saving a checkpoint after this step; Ctrl-C again leaves at once"));
    let meter = Meter::new(training.report());
    while let Some(step) = folder.next(training).await? {
        meter.show(&step);
        if signals::take_interrupt() && step.step < step.steps {
            folder.save(training).await?;
            let older = if folder.replaces() { "its older adapter until this run ends, and " } else { "" };
            let way_on = format!("{} has {older}a checkpoint, and --resume goes on from it", out.display());
            return Err(Failure::Error(format!(
                "interrupted after step {} of {}; {way_on}",
                step.step, step.steps
            )));
        }
    }
    Ok(())
}

fn announce_cuts(report: &TrainingReport) {
    for (count, what) in [
        (report.skipped, "records skipped, as they are masked or have no answer within reach"),
        (
            report.validation_skipped,
            "validation records skipped, as they are masked or have no answer within reach",
        ),
        (report.truncated, "examples cut at --max-length"),
    ] {
        if count > 0 {
            tell("note", &format!("{what}: {count}"));
        }
    }
}
