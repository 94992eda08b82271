//! What a model is asked, and its ids.

use super::{GenerateOptions, Settings};
use crate::base::{Error, Result};
use crate::models::Model;
use crate::text::{Message, Reasoning};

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
    /// The ids that [`generate`](Self::generate) would start from. Of `options`, only `raw` and those for the chat
    /// template count.
    ///
    /// A prompt that is too long for the context is an [`Error::Context`], after no more work than one that fits.
    pub fn prompt_tokens(&self, prompt: impl Into<Prompt>, options: &GenerateOptions) -> Result<Vec<u32>> {
        Ok(self.encode_prompt(prompt.into(), options)?.0)
    }

    /// The ids of a prompt, and how its answer is generated.
    pub(crate) fn prepare(&self, prompt: Prompt, options: &GenerateOptions) -> Result<(Vec<u32>, Settings)> {
        let mut settings = Settings::new(self, options)?;
        if options.raw || matches!(prompt, Prompt::Tokens(_)) {
            settings.max_tokens.get_or_insert(RAW_TOKENS);
        }
        let (tokens, chat) = self.encode_prompt(prompt, options)?;
        Ok((tokens, settings.structured(self, options, chat)?))
    }

    /// Also gives where the chat template has left the reasoning, if it was used.
    fn encode_prompt(
        &self,
        prompt: Prompt,
        options: &GenerateOptions,
    ) -> Result<(Vec<u32>, Option<Reasoning>)> {
        let plain = options.raw || self.has_encoder();
        let messages = match prompt {
            Prompt::Tokens(tokens) if !options.needs_template() => {
                return Ok((check_tokens(tokens, self.context())?, None));
            }
            Prompt::Text(text) if plain && !options.needs_template() => {
                check_bytes(text.len(), self.context())?;
                return Ok((
                    check_tokens(self.tokenizer()?.encode(&text, self.context())?, self.context())?,
                    None,
                ));
            }
            Prompt::Text(text) if !plain => vec![Message::user(text)],
            Prompt::Messages(messages) if !plain => messages,
            _ => {
                let expected = "a plain text where no chat template is used";
                return Err(Error::argument(
                    "generate",
                    expected,
                    "messages, a system message or an option for the template",
                ));
            }
        };
        self.chat_tokens(messages, options, self.context())
            .map(|(tokens, reasoning)| (tokens, Some(reasoning)))
    }

    /// The ids of a conversation, if they fit in `context`, and where they leave the answer's reasoning.
    pub(super) fn chat_tokens(
        &self,
        mut messages: Vec<Message>,
        options: &GenerateOptions,
        context: usize,
    ) -> Result<(Vec<u32>, Reasoning)> {
        let tokenizer = self.tokenizer()?;
        let dialect = tokenizer.dialect();
        messages.splice(..0, options.system.iter().map(Message::system));
        check_bytes(messages.iter().map(|message| message.content.len()).sum(), context)?;
        let begun = messages.pop_if(|last| options.continue_final_message && last.is_answer());
        if options.continue_final_message && begun.is_none() {
            return Err(Error::argument(
                "generate",
                "a last message from the assistant, to continue",
                "another",
            ));
        }
        let mut text =
            tokenizer.render_chat(messages, &options.functions()?, &options.variables(dialect)?.into())?;
        // Some templates always open the reasoning.
        if let Reasoning::Begun(tags) = dialect.reasoning_after(&text)
            && (options.think == Some(false) || begun.is_some())
        {
            text += &format!("\n{}\n\n", tags.close);
        }
        let reasoning = match begun {
            Some(begun) => {
                text += &tokenizer.mark(&begun).content;
                Reasoning::Never
            }
            None => dialect.reasoning_after(&text),
        };
        Ok((check_tokens(tokenizer.encode_rendered_from(&text, 0, context)?, context)?, reasoning))
    }
}

fn check_bytes(bytes: usize, context: usize) -> Result<()> {
    let tokens = bytes / MOST_BYTES_A_TOKEN;
    if bytes > ALWAYS_READ && tokens > context { Err(Error::Context { tokens, context }) } else { Ok(()) }
}

fn check_tokens(ids: Vec<u32>, context: usize) -> Result<Vec<u32>> {
    if ids.len() > context { Err(Error::Context { tokens: ids.len(), context }) } else { Ok(ids) }
}
