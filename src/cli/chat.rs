//! `chat`.

use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};

use brainfloat::Error;
use rustyline::error::ReadlineError;

use crate::generate::{Sampling, announce};
use crate::report::print_model_report;
use crate::shared::Shared;
use crate::terminal::{print, tell};
use crate::{Failure, Outcome};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

fn failure(error: impl std::fmt::Display) -> Failure {
    Failure::Error(format!("stdin: {error}"))
}

/// Takes a turn for each line of stdin. With `--json`, it prints them all as one object at the end.
pub async fn run(sampling: &Sampling, shared: &Shared) -> Outcome {
    let model = shared.model().await?;
    let mut chat = model.chat(&sampling.options())?;
    let interactive = std::io::stdin().is_terminal();
    let mut editor = rustyline::DefaultEditor::new().map_err(failure)?;
    if interactive {
        ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed)).map_err(failure)?;
        tell("note", "Ctrl-C stops an answer, and Ctrl-D leaves");
    }
    let mut replies = Vec::new();
    loop {
        let line = match editor.readline(if interactive { "> " } else { "" }) {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(failure(error)),
        };
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            continue;
        }
        editor.add_history_entry(line).map_err(failure)?;
        INTERRUPTED.store(false, Ordering::Relaxed);
        let mut printed = Ok(());
        let reply = chat.send(line, |chunk| {
            printed = if shared.json { Ok(()) } else { print(&chunk.text) };
            let stop = printed.is_err() || INTERRUPTED.load(Ordering::Relaxed);
            if stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let reply = match reply.await {
            Err(error @ Error::Context { .. }) if interactive => {
                tell("error", &error.to_string());
                continue;
            }
            reply => reply?,
        };
        printed?;
        if !shared.json {
            print("\n")?;
        }
        if reply.forgotten_messages > 0 {
            tell(
                "note",
                &format!(
                    "the context was full, so the {} oldest messages were forgotten",
                    reply.forgotten_messages
                ),
            );
        }
        announce(reply.stop_reason);
        replies.extend(shared.json.then_some(reply));
    }
    if shared.json { print_model_report(&model, serde_json::json!({ "turns": replies })) } else { Ok(()) }
}
