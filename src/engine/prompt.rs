//! What a model is asked, and its ids.

use super::{GenerateOptions, Settings};
use crate::base::{Error, Result};
use crate::models::Model;
use crate::text::Message;

/// The tokens that a raw text is continued by, as it may have no end.
const RAW_TOKENS: usize = 256;
/// No text takes more bytes a token than this on average, so a longer one is refused unread.
const MOST_BYTES_A_TOKEN: usize = 64;
/// A text up to this size is always read, so that the error can say how many tokens it has.
const ALWAYS_READ: usize = 64 << 10;

/// What a model is asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Prompt {
    /// One message from the user or, with [`GenerateOptions::raw`] and for T5, plain text.
    Text(String),
    /// A conversation, for the chat template.
    Messages(Vec<Message>),
    /// Token ids, taken as they are.
    Tokens(Vec<u32>),
}

macro_rules! prompts {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Prompt {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
prompts!(&str => Text, String => Text, &String => Text, &[Message] => Messages, Vec<Message> => Messages, Vec<u32> => Tokens);

impl Model {
    /// The ids that [`generate`](Self::generate) would start from. Of `options`, only `raw` and `system` count.
    ///
    /// A prompt that is too long for the context is an [`Error::Context`], after no more work than one that fits.
    pub fn prompt_tokens(&self, prompt: impl Into<Prompt>, options: &GenerateOptions) -> Result<Vec<u32>> {
        let plain = options.raw || self.has_encoder();
        let tokens = match (prompt.into(), &options.system) {
            (Prompt::Tokens(tokens), None) => tokens,
            (Prompt::Text(text), None) if plain => {
                check_bytes(text.len(), self.context())?;
                self.tokenizer()?.encode(&text, self.context())?
            }
            (Prompt::Text(text), _) if !plain => {
                self.chat_tokens(vec![Message::user(text)], options, self.context())?
            }
            (Prompt::Messages(messages), _) if !plain => {
                self.chat_tokens(messages, options, self.context())?
            }
            _ => {
                let expected = "a plain text where no chat template is used";
                return Err(Error::argument("generate", expected, "messages or a system message"));
            }
        };
        check_tokens(tokens, self.context())
    }

    /// The ids of a prompt, and how its answer is generated.
    pub(super) fn prepare(&self, prompt: Prompt, options: &GenerateOptions) -> Result<(Vec<u32>, Settings)> {
        let mut settings = Settings::new(self, options)?;
        if options.raw || matches!(prompt, Prompt::Tokens(_)) {
            settings.max_tokens.get_or_insert(RAW_TOKENS);
        }
        Ok((self.prompt_tokens(prompt, options)?, settings))
    }

    /// The ids of a conversation, if they fit in `context`.
    pub(super) fn chat_tokens(
        &self,
        mut messages: Vec<Message>,
        options: &GenerateOptions,
        context: usize,
    ) -> Result<Vec<u32>> {
        messages.splice(..0, options.system.iter().map(Message::system));
        check_bytes(messages.iter().map(|message| message.content.len()).sum(), context)?;
        check_tokens(self.tokenizer()?.encode_chat(&messages, context)?, context)
    }
}

fn check_bytes(bytes: usize, context: usize) -> Result<()> {
    let tokens = bytes / MOST_BYTES_A_TOKEN;
    if bytes > ALWAYS_READ && tokens > context { Err(Error::Context { tokens, context }) } else { Ok(()) }
}

fn check_tokens(ids: Vec<u32>, context: usize) -> Result<Vec<u32>> {
    if ids.len() > context { Err(Error::Context { tokens: ids.len(), context }) } else { Ok(ids) }
}
