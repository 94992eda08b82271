//! `finetune`.

use std::io::IsTerminal;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use brainfloat::{Dataset, Error, FinetuneOptions, ScheduleKind, Training, TrainingReport, TrainingStep};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::folder::{is_occupied, sweep};
use crate::report::print_model_report;
use crate::shared::{Shared, number};
use crate::terminal::{escaped, print, tell};
use crate::{Failure, Outcome};

const EXAMPLES: &str = "Examples:
  brainfloat finetune --data chats.jsonl --out my-adapter
  brainfloat finetune --data chats.jsonl --out my-adapter --resume
  brainfloat generate --lora my-adapter \"Why is the sky blue?\"";
const SAVE_INTERVAL: Duration = Duration::from_secs(30);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Finetune {
    /// JSON Lines or a JSON array, of records with "messages", "prompt" and "completion", or "text"
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// The folder for the adapter and its checkpoint
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Examples to measure the loss on, and not to learn from
    #[arg(long, value_name = "FILE")]
    validation: Option<PathBuf>,
    /// How many updates to make [default: three passes over the data]
    #[arg(long, value_name = "N")]
    steps: Option<NonZeroU32>,
    /// The examples in one update
    #[arg(long, value_name = "N", default_value = "4")]
    batch_size: NonZeroUsize,
    /// Cut an example after this many tokens
    #[arg(long, value_name = "N", default_value = "1024", value_parser = clap::value_parser!(u32).range(2..))]
    max_length: u32,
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
    /// The steps between checkpoints [default: after the first, then every 30 seconds]
    #[arg(long, value_name = "STEPS")]
    save_every: Option<NonZeroU32>,
    /// The most activations to keep for the backward pass [default: 336, or a quarter of the weights]
    #[arg(long, value_name = "MB")]
    activation_memory: Option<u32>,
    /// Go on from the checkpoint in --out; give the same flags as before
    #[arg(long)]
    resume: bool,
    /// Replace the adapter in --out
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
    fn options(&self) -> FinetuneOptions {
        FinetuneOptions::default()
            .steps(self.steps.map(u32::from))
            .batch_size(self.batch_size.into())
            .max_length(self.max_length as usize)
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

    pub async fn run(self, shared: &Shared) -> Outcome {
        let (out, occupied) = (self.out.display(), is_occupied(&self.out)?);
        if occupied && !self.resume && !self.overwrite {
            let way_out =
                "add --resume to go on with its run or --overwrite to replace it, or name another folder";
            return Err(Failure::Error(format!("{out} already exists and is not empty; {way_out}")));
        }
        let (data, validation) =
            (Dataset::read(&self.data)?, self.validation.as_ref().map(Dataset::read).transpose()?);
        let model = shared.model().await?;
        let mut training = model.finetune(&data, validation.as_ref(), &self.options())?;
        drop((data, validation));
        if self.resume {
            match training.resume(&self.out).await? {
                true => tell("note", &format!("resuming after step {}", training.report().losses.len())),
                false if occupied => {
                    return Err(Failure::Error(format!(
                        "{out} has no checkpoint to resume; --overwrite starts afresh"
                    )));
                }
                false => tell(
                    "note",
                    &format!("{out} has no checkpoint yet, so the run starts from its beginning"),
                ),
            }
        }
        announce_cuts(training.report());
        std::fs::create_dir_all(&self.out).map_err(|error| Failure::Error(format!("{out}: {error}")))?;
        sweep(&self.out);
        self.train(&mut training).await?;

        let report = training.report();
        if shared.json {
            return print_model_report(&model, report);
        }
        let (first, last) = (report.losses[0], report.losses[report.losses.len() - 1]);
        print(&format!(
            "{} steps on {} examples; loss {first:.4} to {last:.4}",
            report.steps, report.examples
        ))?;
        if let [first, .., last] = &report.validation_losses[..] {
            print(&format!("; validation loss {:.4} to {:.4}", first.loss, last.loss))?;
        }
        print(&format!("\nSaved the adapter; use it with --lora {}\n", escaped(&out.to_string(), &[])))
    }

    /// Runs to the end, and saves on the way, at the end, and before failing.
    async fn train(&self, training: &mut Training) -> Outcome {
        // The first Ctrl-C waits for the step to end. A second does not, and the last checkpoint stands.
        let handler = || match INTERRUPTED.swap(true, Ordering::Relaxed) {
            false => tell("note", "saving a checkpoint after this step; Ctrl-C again leaves at once"),
            true => std::process::exit(130),
        };
        ctrlc::set_handler(handler).map_err(|error| Failure::Error(format!("Ctrl-C: {error}")))?;
        let (out, meter, mut saved) = (self.out.display(), Meter::new(training.report()), None::<Instant>);
        loop {
            let step = match training.next().await {
                Ok(Some(step)) => step,
                Ok(None) => return Ok(training.save(&self.out).await?),
                Err(error @ Error::Overflow { .. }) if training.save(&self.out).await.is_ok() => {
                    return Err(Failure::Error(format!("{error}; {out} has the last good adapter")));
                }
                Err(error) => return Err(error.into()),
            };
            meter.show(&step);
            let interrupted = INTERRUPTED.load(Ordering::Relaxed);
            let due = match self.save_every {
                Some(steps) => step.step % steps == 0,
                None => saved.is_none_or(|saved| saved.elapsed() >= SAVE_INTERVAL),
            };
            if step.step < step.steps && (due || interrupted) {
                training.save(&self.out).await?;
                saved = Some(Instant::now());
                if interrupted {
                    let done = format!("interrupted after step {} of {}", step.step, step.steps);
                    return Err(Failure::Error(format!(
                        "{done}; {out} has a checkpoint, and --resume goes on from it"
                    )));
                }
            }
        }
    }
}

fn announce_cuts(report: &TrainingReport) {
    for (count, what) in [
        (report.skipped, "examples skipped, with nothing to learn within --max-length"),
        (report.validation_skipped, "validation examples skipped, with nothing to learn within --max-length"),
        (report.truncated, "examples cut at --max-length"),
    ] {
        if count > 0 {
            tell("note", &format!("{what}: {count}"));
        }
    }
}

/// A bar with the loss, the speed and the time left. Without a terminal, a line for each step.
struct Meter {
    bar: ProgressBar,
    /// When this process began to train, and after how many steps.
    start: (Instant, u32),
}

impl Meter {
    fn new(report: &TrainingReport) -> Self {
        let style =
            ProgressStyle::with_template("step {pos}/{len} {wide_bar} {msg}").expect("the template is valid");
        let (bar, done) =
            (ProgressBar::new(report.steps.into()).with_style(style), report.losses.len() as u32);
        let bar = bar.with_position(done.into()).with_finish(ProgressFinish::AndClear);
        bar.tick();
        Self { bar, start: (Instant::now(), done) }
    }

    fn show(&self, &TrainingStep { step, steps, loss, tokens_per_s, validation_loss, .. }: &TrainingStep) {
        let left =
            self.start.0.elapsed().as_secs_f64() / f64::from(step - self.start.1) * f64::from(steps - step);
        let (minutes, seconds) = (left as u64 / 60, left as u64 % 60);
        let figures = format!("loss {loss:.4}, {tokens_per_s:.0} tokens/s, {minutes}:{seconds:02} left");
        let note = |text: &str| self.bar.suspend(|| tell("note", &format!("step {step}/{steps}: {text}")));
        if !std::io::stderr().is_terminal() {
            note(&figures);
        }
        validation_loss.inspect(|loss| note(&format!("validation loss {loss:.4}")));
        self.bar.set_message(figures);
        self.bar.set_position(step.into());
    }
}
