//! `chat`.

use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Device, Error};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::cli::generate::{PromptBar, Sampling, announce};
use crate::cli::input::read_line;
use crate::cli::report::print_model_report;
use crate::cli::shared::Shared;
use crate::cli::signals::{self, Response};
use crate::cli::terminal::{print, tell};
use crate::cli::{Failure, Outcome};

fn failure(error: impl std::fmt::Display) -> Failure {
    Failure::Error(format!("stdin: {error}"))
}

/// The next line that the user types, or `None` for Ctrl-D.
fn edit_line(editor: &mut DefaultEditor) -> Outcome<Option<String>> {
    match editor.readline("> ") {
        Ok(line) => {
            editor.add_history_entry(line.trim()).map_err(failure)?;
            Ok(Some(line))
        }
        Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
        Err(ReadlineError::Eof) => Ok(None),
        Err(error) => Err(failure(error)),
    }
}

/// Lets the device tune itself for as long as `wait` takes.
fn while_tuning<T>(device: &Device, wait: impl FnOnce() -> T) -> T {
    let waits = AtomicBool::new(true);
    std::thread::scope(|scope| {
        // If tuning fails, the device keeps the tiles that it has.
        scope.spawn(|| _ = pollster::block_on(device.tune_while(&|| waits.load(Ordering::Relaxed))));
        let outcome = wait();
        waits.store(false, Ordering::Relaxed);
        outcome
    })
}

/// Takes a turn for each line of stdin. With `--json`, it prints them all as one object at the end.
pub async fn run(sampling: &Sampling, shared: &Shared) -> Outcome {
    let model = shared.model().await?;
    let mut chat = model.chat(&sampling.options())?;
    let interactive = std::io::stdin().is_terminal();
    let mut editor = interactive.then(DefaultEditor::new).transpose().map_err(failure)?;
    if interactive {
        signals::respond(Response::StopAnswer);
        tell("note", "Ctrl-C stops an answer, and Ctrl-D leaves");
    }
    let mut replies = Vec::new();
    let mut next_line = || match &mut editor {
        Some(editor) => while_tuning(model.device(), || edit_line(editor)),
        None => read_line(),
    };
    while let Some(line) = next_line()? {
        let line = line.trim();
        if line.is_empty() {
            continue;
        }
        signals::take_interrupt();
        let mut printed = Ok(());
        let mut prompt_bar = PromptBar::default();
        let on_prompt = move |progress| {
            prompt_bar.show(progress);
            if signals::take_interrupt() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let reply = chat.send_with_progress(line, on_prompt, |chunk| {
            printed = if shared.json { Ok(()) } else { print(&chunk.text) };
            let stop = printed.is_err() || signals::take_interrupt();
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
