//! Shows how a run is going.

use std::io::IsTerminal;
use std::time::Instant;

use crate::{TrainingReport, TrainingStep};
use indicatif::ProgressBar;

use crate::cli::terminal::{bar, tell};

/// A bar with the loss, the speed and the time left. Without a terminal, a line for each step.
pub struct Meter {
    bar: ProgressBar,
    /// When this process began to train, and after how many steps.
    start: (Instant, u32),
}

impl Meter {
    pub fn new(report: &TrainingReport) -> Self {
        let done = report.losses.len() as u32;
        let bar = bar("step {pos}/{len} {wide_bar} {msg}", report.steps.into()).with_position(done.into());
        bar.tick();
        Self { bar, start: (Instant::now(), done) }
    }

    pub fn show(
        &self,
        &TrainingStep { step, steps, loss, tokens_per_s, validation_loss, .. }: &TrainingStep,
    ) {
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
