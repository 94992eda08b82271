//! Recognises the model and the data of a version 1 checkpoint.
//!
//! That version's digests cover only the first row of each matrix, and tokens that were made by other rules.
//! They are computed again here, only to be compared. The run itself goes on with today's tokens.

use std::path::Path;

use super::identity::{DATA, Digest, Identity, VALIDATION, digest_of};
use crate::base::{DType, Result};
use crate::models::Model;
use crate::text::{Conversation, Message, Tokenizer};
use crate::train::data::{Chat, Content};
use crate::train::examples::Text;
use crate::train::{Dataset, Training};

pub(super) async fn identity(training: &Training, folder: &Path) -> Result<Identity> {
    let mut model = Digest::default();
    for linear in training.model.linears() {
        let first = linear.weight.device().indices(&[0], &[1])?;
        model.add_floats(&linear.weight.look_up(&first, DType::F32)?.to_vec().await?);
    }
    let mut identity = training.identity_with(folder, &model.finish());

    let base = training.model.without_adapter();
    let Some(tokenizer) = Tokenizer::new(base.tokenizer()?.files().clone(), false, &[])? else {
        return Ok(identity);
    };
    let max_length = training.options.max_length.unwrap_or(usize::MAX).min(base.context());
    let rules = Rules { model: &base, tokenizer, max_length };
    identity.0[DATA] = rules.digest(&training.sources.data)?.into();
    identity.0[VALIDATION] =
        training.sources.validation.as_ref().map(|data| rules.digest(data)).transpose()?.into();
    Ok(identity)
}

struct Rules<'a> {
    model: &'a Model,
    tokenizer: Tokenizer,
    max_length: usize,
}

impl Rules<'_> {
    fn digest(&self, data: &Dataset) -> Result<String> {
        let mut texts = Vec::new();
        for record in data.records.iter() {
            match &record.content {
                Content::Chat(chat) => texts.extend(self.chat(chat)?),
                Content::Completion { prompt, completion } if self.tokenizer.has_chat_template() => {
                    texts.extend(self.chat(&Chat::of_exchange(prompt, completion))?);
                }
                Content::Completion { prompt, completion } => texts.push(self.plain(prompt, completion)?),
                Content::Text(text) | Content::Document(text) => texts.push(self.plain("", text)?),
            }
        }
        for text in &mut texts {
            text.truncate(self.max_length);
        }
        Ok(digest_of(texts.iter()))
    }

    fn plain(&self, prompt: &str, completion: &str) -> Result<Text> {
        let end = self.tokenizer.end_of_text().or(self.model.end_tokens().first().copied());
        let mut ids = self.tokenizer.encode(&[prompt, completion].concat(), self.max_length)?;
        ids.extend(end.filter(|end| ids.last() != Some(end)));
        let first = shared_start(&self.tokenizer.encode(prompt, self.max_length)?, &ids);
        Ok(Text::new(ids, first))
    }

    /// Every answer counted, and a control token in a message was one.
    fn chat(&self, chat: &Chat) -> Result<Vec<Text>> {
        let messages: Vec<_> =
            chat.messages.iter().map(|message| Message::new(&message.role, &message.content)).collect();
        let encode = |text: &str| self.tokenizer.encode_raw_from(text, 0, usize::MAX);
        let mut texts: Vec<Text> = Vec::new();
        for turn in (0..messages.len()).filter(|&turn| messages[turn].is_answer()) {
            let (whole, start) = self.up_to_answer(&messages[..=turn])?;
            let ids = encode(&whole)?;
            let first = shared_start(&encode(&whole[..start])?, &ids);
            match texts.last_mut().filter(|text| ids.starts_with(&text.ids)) {
                Some(text) => text.grow(ids, first),
                None => texts.push(Text::new(ids, first)),
            }
            if first >= self.max_length {
                break;
            }
        }
        Ok(texts)
    }

    /// The text of a conversation that ends with an answer, and the byte from which it counted.
    fn up_to_answer(&self, messages: &[Message]) -> Result<(String, usize)> {
        const STAND_IN: &str = "\u{e000}";
        let render = |messages: &[Message], asks| {
            self.tokenizer.render_for_training(Conversation { messages, tools: None, asks })
        };
        let before = &messages[..messages.len() - 1];
        let whole = render(messages, false)?;
        let prompt = (!before.is_empty()).then(|| render(before, true)).transpose()?;
        if let Some(prompt) = prompt.as_ref().filter(|&prompt| whole.starts_with(prompt)) {
            return Ok((whole, prompt.len()));
        }
        let with_stand_in = render(&[before, &[Message::assistant(STAND_IN)]].concat(), false)?;
        let opening = with_stand_in.rsplit_once(STAND_IN).unwrap_or_default().0;
        let start = whole.floor_char_boundary(shared_start(opening.as_bytes(), whole.as_bytes()));
        let opening = whole[..start].trim_end();
        match prompt {
            Some(prompt) if !prompt.starts_with(opening) => {
                let from = if prompt.ends_with(char::is_whitespace) { start } else { opening.len() };
                Ok(([&prompt, &whole[from..]].concat(), prompt.len()))
            }
            _ => Ok((whole, start)),
        }
    }
}

fn shared_start<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
