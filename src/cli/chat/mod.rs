//! `chat`.

mod commands;
mod wrap;

use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use commands::{Commands, Line};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use wrap::Wrapper;

use crate::cli::generate::{PromptBar, Sampling, announce};
use crate::cli::input::read_line;
use crate::cli::report::print_model_report;
use crate::cli::shared::Shared;
use crate::cli::signals::{self, Response};
use crate::cli::terminal::{print, tell};
use crate::cli::{Failure, Outcome};
use crate::{Chat, Device, Error, Reply};

/// What stands around a message of several lines.
const QUOTES: &str = "\"\"\"";

fn failure(error: impl std::fmt::Display) -> Failure {
    Failure::Error(format!("stdin: {error}"))
}

/// Where the user's lines come from. Only a terminal has an editor.
struct Keyboard {
    editor: Option<DefaultEditor>,
    device: Device,
}

enum Typed {
    Line(String),
    /// Text in quotes, which is never a command.
    Quoted(String),
    Cancelled,
    End,
}

impl Keyboard {
    fn line(&mut self, prompt: &str) -> Outcome<Typed> {
        let Some(editor) = &mut self.editor else { return Ok(read_line()?.map_or(Typed::End, Typed::Line)) };
        match while_tuning(&self.device, || editor.readline(prompt)) {
            Ok(line) => {
                editor.add_history_entry(line.trim()).map_err(failure)?;
                Ok(Typed::Line(line + "\n"))
            }
            Err(ReadlineError::Interrupted) => Ok(Typed::Cancelled),
            Err(ReadlineError::Eof) => Ok(Typed::End),
            Err(error) => Err(failure(error)),
        }
    }

    fn message(&mut self) -> Outcome<Typed> {
        let mut text = match self.line("> ")? {
            Typed::Line(line) if line.trim_start().starts_with(QUOTES) => {
                line.trim_start()[QUOTES.len()..].to_owned()
            }
            other => return Ok(other),
        };
        while !text.trim_end().ends_with(QUOTES) {
            match self.line(". ")? {
                Typed::Line(line) => text += &line,
                Typed::End => return Ok(Typed::Quoted(text)),
                other => return Ok(other),
            }
        }
        text.truncate(text.trim_end().len() - QUOTES.len());
        Ok(Typed::Quoted(text))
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

/// Takes a turn for each message on stdin. With `--json`, it prints them all as one object at the end.
pub async fn run(sampling: &Sampling, shared: &Shared) -> Outcome {
    let (options, mut attached) = (sampling.options()?, sampling.attachments()?);
    let model = shared.model().await?;
    let mut chat = model.chat(&options)?;
    let interactive = std::io::stdin().is_terminal();
    let editor = interactive.then(DefaultEditor::new).transpose().map_err(failure)?;
    let mut keyboard = Keyboard { editor, device: model.device().clone() };
    if interactive {
        signals::respond(Response::StopAnswer);
        tell("note", "Ctrl-C stops an answer, Ctrl-D leaves, and /help says more");
    }
    let mut commands = Commands::default();
    let mut replies = Vec::new();
    loop {
        let text = match keyboard.message()? {
            Typed::End => break,
            Typed::Cancelled => continue,
            Typed::Quoted(text) => text,
            Typed::Line(line) => match commands.run(line.trim(), &mut chat) {
                Ok(Line::Message) => line,
                Ok(Line::Done) => continue,
                Ok(Line::Bye) => break,
                Err(Failure::Error(message)) if interactive => {
                    tell("error", &message);
                    continue;
                }
                Err(failure) => return Err(failure),
            },
        };
        if text.trim().is_empty() {
            continue;
        }
        let reply = match take_turn(&mut chat, &(attached.clone() + text.trim()), shared).await? {
            Err(error @ Error::Context { .. }) if interactive && attached.is_empty() => {
                tell("error", &error.to_string());
                continue;
            }
            reply => reply?,
        };
        // A turn without an answer is left out of the conversation.
        if !reply.text.is_empty() {
            attached.clear();
        }
        replies.extend(shared.json.then_some(reply));
    }
    if shared.json { print_model_report(&model, serde_json::json!({ "turns": replies })) } else { Ok(()) }
}

/// Prints the answer as it comes. The inner error is the model's.
async fn take_turn(chat: &mut Chat, text: &str, shared: &Shared) -> Outcome<Result<Reply, Error>> {
    signals::take_interrupt();
    let stop_if = |stops: bool| {
        if stops || signals::take_interrupt() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let mut prompt_bar = PromptBar::default();
    let on_prompt = move |progress| {
        prompt_bar.show(progress);
        stop_if(false)
    };
    let columns =
        console::Term::stdout().size_checked().filter(|_| !shared.json && std::io::stdout().is_terminal());
    let mut wrapper = columns.map(|(_, columns)| Wrapper::new(columns.into()));
    let (mut printed, mut first_token) = (Ok(()), None);
    let reply = chat.send_with_progress(text, on_prompt, |chunk| {
        first_token.get_or_insert_with(Instant::now);
        if !shared.json {
            printed = print(
                &wrapper.as_mut().map_or_else(|| chunk.text.clone(), |wrapper| wrapper.push(&chunk.text)),
            );
        }
        stop_if(printed.is_err())
    });
    let reply = match reply.await {
        Ok(reply) => reply,
        failed => return Ok(failed),
    };
    printed?;
    if !shared.json {
        print(&(wrapper.as_mut().map(Wrapper::finish).unwrap_or_default() + "\n"))?;
    }
    if let Some(start) = first_token.filter(|_| reply.tokens.len() > 1 && std::io::stderr().is_terminal()) {
        let speed = (reply.tokens.len() - 1) as f64 / start.elapsed().as_secs_f64();
        tell("note", &format!("{} tokens, {speed:.1} tokens/s", reply.tokens.len()));
    }
    if reply.forgotten_messages > 0 {
        let count = reply.forgotten_messages;
        tell("note", &format!("the context was full, so the {count} oldest messages were forgotten"));
    }
    announce(reply.stop_reason);
    Ok(Ok(reply))
}
