//! Text to tokens and back: tokenizers, chat templates and streaming.

mod controls;
mod definition;
mod encoder;
mod faults;
mod files;
mod framing;
mod jinja;
mod stop;
mod stream;
mod template;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests;
mod tokenizer;
mod turns;

pub(crate) use files::TokenizerFiles;
pub(crate) use framing::Framed;
use serde::{Deserialize, Serialize};
pub(crate) use stop::StopFilter;
pub(crate) use stream::TextStream;
pub(crate) use template::Conversation;
pub(crate) use tokenizer::Tokenizer;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant`, or any other role that the model's chat template knows.
    pub role: String,
    /// What is said. A control token that it spells stays text, so it cannot forge a turn.
    pub content: String,
    /// What else a template may read of it, such as `tool_calls`.
    #[serde(skip)]
    pub(crate) fields: serde_json::Map<String, serde_json::Value>,
}

impl Message {
    /// A message from any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), fields: Default::default() }
    }

    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model said earlier.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    pub(crate) fn is_answer(&self) -> bool {
        self.role == "assistant"
    }
}

/// What `tests/fixtures/make_text.py` recorded from transformers.
#[cfg(all(test, not(target_arch = "wasm32")))]
mod fixtures {
    use std::path::{Path, PathBuf};

    use super::{Tokenizer, TokenizerFiles};
    use crate::sources::Folder;

    pub(super) const TOKENIZERS: [&str; 2] = ["byte_level", "sentencepiece"];

    pub(super) fn path(name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/text").join(name)
    }

    pub(super) fn json<T: serde::de::DeserializeOwned>(name: &str) -> T {
        serde_json::from_slice(&std::fs::read(path(name)).unwrap()).unwrap()
    }

    pub(super) fn try_load(folder: &Path) -> crate::base::Result<Option<Tokenizer>> {
        Tokenizer::new(pollster::block_on(TokenizerFiles::of_model(&Folder::new(folder)))?, true, &[])
    }

    pub(super) fn load(folder: &Path) -> Tokenizer {
        try_load(folder).unwrap().unwrap()
    }
}
