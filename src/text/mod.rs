//! Text to tokens and back: tokenizers, chat templates, streaming, and the structure of answers.

mod controls;
mod definition;
mod dialect;
mod encoder;
mod faults;
mod files;
mod framing;
#[cfg_attr(not(feature = "schema"), path = "grammar/absent.rs")]
mod grammar;
mod jinja;
mod message;
mod splitter;
mod stop;
mod stream;
mod template;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests;
mod tokenizer;
mod tools;
mod turns;

pub(crate) use dialect::{Dialect, Reasoning};
pub(crate) use files::TokenizerFiles;
pub(crate) use framing::Framed;
pub(crate) use grammar::{Constraint, Shape};
#[cfg(feature = "server")]
pub(crate) use message::text_of;
pub use message::{Message, ToolCall};
pub(crate) use splitter::{Calls, Parts, Splitter};
pub(crate) use stop::StopFilter;
pub(crate) use stream::TextStream;
pub(crate) use template::Conversation;
pub(crate) use tokenizer::Tokenizer;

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
