//! The lines of a chat that start with a slash.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use crate::cli::input::read_text;
use crate::cli::terminal::tell;
use crate::cli::{Failure, Outcome};
use crate::formats::AtomicFile;
use crate::{Chat, Message};

const HELP: [&str; 8] = [
    "/clear         forgets the conversation",
    "/system TEXT   sets the system message; without a text, it shows that",
    "/save FILE     writes the conversation, as JSON",
    "/load FILE     goes on from a conversation that was saved",
    "/bye           leaves, as Ctrl-D does",
    "/help          shows this",
    "\"\"\"            starts and ends a message of several lines",
    "Ctrl-C         stops an answer",
];

pub enum Line {
    /// It is for the model.
    Message,
    Done,
    Bye,
}

#[derive(Default)]
pub struct Commands {
    /// The file that holds this conversation, and so the only one that `/save` replaces.
    own_file: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Saved {
    messages: Vec<Message>,
}

impl Commands {
    pub fn run(&mut self, line: &str, chat: &mut Chat) -> Outcome<Line> {
        let (name, rest) =
            line.split_once(char::is_whitespace).map_or((line, ""), |(name, rest)| (name, rest.trim()));
        match (name, rest) {
            ("/bye" | "/exit", "") => return Ok(Line::Bye),
            ("/help" | "/?", "") => HELP.iter().for_each(|line| tell("note", line)),
            ("/clear", "") => {
                chat.set_messages(Vec::new())?;
                self.own_file = None;
                tell("note", "the conversation is forgotten");
            }
            ("/system", "") => tell("note", chat.system().unwrap_or("there is no system message")),
            ("/system", text) => {
                chat.set_system(Some(text.to_owned()))?;
                tell("note", "the system message is set");
            }
            ("/save" | "/load", "") => {
                return Err(Failure::Error(format!("{name} needs the name of a file")));
            }
            ("/save", file) => self.save(path_of(file), chat)?,
            ("/load", file) => self.load(path_of(file), chat)?,
            _ => return Ok(Line::Message),
        }
        Ok(Line::Done)
    }

    fn save(&mut self, path: PathBuf, chat: &Chat) -> Outcome {
        let is_own = self.own_file.iter().any(|own| same_file::is_same_file(own, &path).unwrap_or(false));
        if path.exists() && !is_own {
            return Err(Failure::Error(format!(
                "{}: it holds something else; name a new file",
                path.display()
            )));
        }
        let messages: Vec<_> =
            chat.system().map(Message::system).into_iter().chain(chat.messages().to_vec()).collect();
        AtomicFile::with_text(&path, &format!("{}\n", json!({ "messages": messages })))?.finish()?;
        tell("note", &format!("{} messages are saved in {}", messages.len(), path.display()));
        self.own_file = Some(path);
        Ok(())
    }

    fn load(&mut self, path: PathBuf, chat: &mut Chat) -> Outcome {
        let faulty = |cause: &dyn std::fmt::Display| Failure::Error(format!("{}: {cause}", path.display()));
        let text = read_text(path.display(), std::fs::File::open(&path))?;
        let Saved { mut messages } = serde_json::from_str(&text).map_err(|error| faulty(&error))?;
        let system =
            messages.first().is_some_and(|first| first.role == "system").then(|| messages.remove(0).content);
        let earlier = chat.system().map(str::to_owned);
        chat.set_system(system).map_err(|error| faulty(&error))?;
        if let Err(error) = chat.set_messages(messages) {
            chat.set_system(earlier)?;
            return Err(faulty(&error));
        }
        tell("note", &format!("{} messages are loaded", chat.messages().len()));
        self.own_file = Some(path);
        Ok(())
    }
}

/// No shell has read this line, so its quotes and its `~` are still there.
fn path_of(typed: &str) -> PathBuf {
    let typed = typed.trim_matches(['"', '\'']);
    typed.strip_prefix("~/").zip(std::env::home_dir()).map_or(typed.into(), |(rest, home)| home.join(rest))
}
