//! Shows how a run is going.

use std::io::IsTerminal;

use crate::{TrainingReport, TrainingStep};
use indicatif::ProgressBar;

use crate::cli::terminal::{bar, tell};

/// A bar with the loss, the speed and the time left. Without a terminal, a line for each step.
pub struct Meter {
    bar: ProgressBar,
}

impl Meter {
    pub fn new(report: &TrainingReport) -> Self {
        let done = report.losses.len() as u32;
        let bar = bar("step {pos}/{len} {wide_bar} {msg}", report.steps.into()).with_position(done.into());
        // The steps of an earlier run say nothing of this one's speed.
        bar.reset_eta();
        bar.tick();
        Self { bar }
    }

    pub fn show(
        &self,
        &TrainingStep { step, steps, loss, tokens_per_s, validation_loss, .. }: &TrainingStep,
    ) {
        self.bar.set_position(step.into());
        let left = self.bar.eta().as_secs();
        let figures =
            format!("loss {loss:.4}, {tokens_per_s:.0} tokens/s, {}:{:02} left", left / 60, left % 60);
        let note = |text: &str| self.bar.suspend(|| tell("note", &format!("step {step}/{steps}: {text}")));
        if !std::io::stderr().is_terminal() {
            note(&figures);
        }
        validation_loss.inspect(|loss| note(&format!("validation loss {loss:.4}")));
        self.bar.set_message(figures);
    }
}
