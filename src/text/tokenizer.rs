//! A model's tokenizer, with its chat template.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use tokenizers::{DecoderWrapper, Encoding, Token};

use super::controls::{Controls, Unmarked};
use super::encoder::Encoder;
use super::framing::{Framed, Framing};
#[cfg(feature = "schema")]
use super::grammar::Vocabulary;
use super::template::ChatTemplate;
use super::tools::fit_to_template;
use super::turns::TurnTokens;
use super::{Conversation, Dialect, Message, TextStream, TokenizerFiles, definition};
use crate::base::{Error, Result};

/// Clones are cheap.
///
/// The methods that take a `limit` stop soon after that many ids, so more ids than it mean that there may be more.
#[derive(Clone)]
pub(crate) struct Tokenizer(Arc<Parts>);

struct Parts {
    files: TokenizerFiles,
    /// How messages name `tokenizer.json`.
    file: String,
    encoder: Encoder,
    template: ChatTemplate,
    /// The control tokens that not even an assistant's message may give: those that part it from the next.
    separators: Controls,
    /// The ids that the tokenizer puts before and after a raw text.
    before: Vec<u32>,
    after: Vec<u32>,
    /// The added tokens that end an answer.
    ends: Vec<u32>,
    end_of_text: Option<u32>,
    end_of_turn: Option<u32>,
    framing: Framing,
    dialect: Dialect,
    markers: Vec<(u32, &'static str)>,
    is_byte_level: bool,
    #[cfg(feature = "schema")]
    vocabulary: std::sync::OnceLock<Result<Vocabulary, String>>,
}

impl Tokenizer {
    /// `None` means that there is no `tokenizer.json`. With `by_class`, the config's `tokenizer_class` may change
    /// what that file says, as it does in transformers for most models. `end_tokens` are those of the model's config.
    pub(crate) fn new(files: TokenizerFiles, by_class: bool, end_tokens: &[u32]) -> Result<Option<Self>> {
        let Some(file) = files.definition() else { return Ok(None) };
        let invalid = |error| Error::format(&file.name, error);
        let config = files.config()?;
        let inner = definition::build(file, &config, by_class)?;
        let special_tokens = definition::special_tokens(&config);
        let named = |name: &str| inner.token_to_id(special_tokens.get(name)?);
        let start_of_text = named("bos_token");
        let end_of_text = named("eos_token");
        let template = ChatTemplate::new(files.template()?, special_tokens);
        let turns = TurnTokens::find(&inner, &template);

        let added = inner.get_added_vocabulary().get_added_tokens_decoder();
        let mut ends = end_tokens.to_vec();
        ends.extend(end_of_text.into_iter().chain(turns.end));
        ends.retain(|id| added.contains_key(id));
        let separators = [&turns.separators[..], &ends, start_of_text.as_slice()].concat();
        let mut controls = [&turns.all[..], &separators].concat();
        controls.extend(added.iter().filter(|(_, token)| token.special).map(|(id, _)| id));
        let spelt = |ids: Vec<u32>| {
            let tokens = ids.into_iter().filter_map(|id| Some((id, added.get(&id)?.content.clone())));
            Controls::new(tokens.collect::<HashMap<_, _>>()).map_err(invalid)
        };
        let controls = spelt(controls)?;
        let separators = spelt(separators)?;

        // A stand-in for a text shows what goes around one.
        let stand_in = Encoding::from_tokens(vec![Token::new(u32::MAX, "a".into(), (0, 1))], 0);
        let around = inner.post_process(stand_in, None, true).map_err(invalid)?;
        let mut sides = around.get_ids().split(|&id| id == u32::MAX).map(Vec::from);
        let dialect = Dialect::of(&template.source);
        let special = |spelling| {
            inner.token_to_id(spelling).filter(|id| added.get(id).is_some_and(|token| token.special))
        };
        Ok(Some(Self(Arc::new(Parts {
            dialect,
            markers: dialect.markers().filter_map(|spelling| Some((special(spelling)?, spelling))).collect(),
            is_byte_level: inner.get_decoder().is_some_and(is_byte_level),
            #[cfg(feature = "schema")]
            vocabulary: Default::default(),
            file: file.name.clone(),
            encoder: Encoder { inner, controls },
            template,
            separators,
            before: sides.next().unwrap_or_default(),
            after: sides.next().unwrap_or_default(),
            ends,
            end_of_text,
            end_of_turn: turns.end,
            framing: Framing::new(&config),
            files,
        }))))
    }

    /// What it was made from.
    pub(crate) fn files(&self) -> &TokenizerFiles {
        &self.0.files
    }

    /// Encodes a raw prompt, with the start or end token that the tokenizer adds.
    pub(crate) fn encode(&self, text: &str, limit: usize) -> Result<Vec<u32>> {
        Ok([&self.0.before[..], &self.encode_raw_from(text, 0, limit)?, &self.0.after].concat())
    }

    /// Encodes one raw text or a pair for an encoder, cut to `limit` tokens if it is longer.
    pub(crate) fn frame(&self, first: &str, second: Option<&str>, limit: usize) -> Result<Framed> {
        let Parts { framing, file, .. } = &*self.0;
        let encode = |text: &str| self.encode_raw_from(text, 0, framing.tokens_to_read(limit));
        let (first, second) = (encode(first)?, second.map(encode).transpose()?);
        framing.apply(self.inner(), first, second, limit).map_err(|error| Error::format(file, error))
    }

    /// The longest text that the config allows.
    pub(crate) fn max_tokens(&self) -> Option<usize> {
        self.0.framing.max_tokens
    }

    /// What [`encode`](Self::encode) puts before a text.
    pub(crate) fn start_tokens(&self) -> &[u32] {
        &self.0.before
    }

    /// Encodes raw text from byte `from` on, as it continues what is before. It adds no token.
    pub(crate) fn encode_raw_from(&self, text: &str, from: usize, limit: usize) -> Result<Vec<u32>> {
        self.ids(&Unmarked::raw(text), from, limit)
    }

    /// A conversation up to where the assistant answers, for [`encode_rendered_from`](Self::encode_rendered_from). The
    /// template alone places control tokens. `tools` are the functions.
    pub(crate) fn render_chat(
        &self,
        mut messages: Vec<Message>,
        tools: &[Value],
        variables: &Value,
    ) -> Result<String> {
        let tools = fit_to_template(self.0.dialect, &mut messages, tools).map(|tools| self.mark_json(&tools));
        let messages: Vec<_> = messages.iter().map(|message| self.mark(message)).collect();
        let conversation = Conversation { messages: &messages, tools: tools.as_ref(), asks: true };
        self.0.template.render_with(conversation, &self.mark_json(variables), chrono::Local::now().into())
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.0.dialect
    }

    /// How `id` is spelt, if it is a special token that marks reasoning or a tool call.
    pub(crate) fn marker(&self, id: u32) -> Option<&'static str> {
        self.0.markers.iter().find(|marker| marker.0 == id).map(|marker| marker.1)
    }

    #[cfg(feature = "schema")]
    pub(super) fn vocabulary(&self, end_tokens: &[u32]) -> Result<&Vocabulary, &String> {
        self.0.vocabulary.get_or_init(|| Vocabulary::new(self, end_tokens)).as_ref()
    }

    /// One more than the largest id.
    pub(crate) fn len(&self) -> u32 {
        self.inner().get_vocab(true).into_values().max().map_or(0, |last| last + 1)
    }

    /// What one token adds to a text. That may be a part of a character.
    pub(crate) fn bytes_of(&self, id: u32) -> Vec<u8> {
        let spelling = self.spelling(id).unwrap_or_default();
        if self.inner().get_added_vocabulary().get_added_tokens_decoder().contains_key(&id) {
            return spelling.into();
        }
        if self.0.is_byte_level {
            // The bytes that are no visible character in Latin-1 are spelt, in their order, from U+0100 on.
            let hidden = |number| (0..=0x20).chain(0x7F..=0xA0).chain([0xAD]).nth(number).unwrap_or(b'?');
            return spelling
                .chars()
                .map(|c| u8::try_from(c).unwrap_or_else(|_| hidden(c as usize - 0x100)))
                .collect();
        }
        match spelling.get(3..5).filter(|_| self.is_byte(id)).and_then(|hex| u8::from_str_radix(hex, 16).ok())
        {
            Some(byte) => vec![byte],
            None => spelling.replace('▁', " ").into(),
        }
    }

    /// `message`, such that the control tokens that it spells stay text. An assistant may have some to give, such
    /// as the one that starts a tool call.
    pub(crate) fn mark(&self, message: &Message) -> Message {
        let controls = if message.is_answer() { &self.0.separators } else { &self.0.encoder.controls };
        let fields = message.fields.iter().map(|(key, value)| (key.clone(), controls.mark_json(value)));
        Message {
            role: controls.mark(&message.role),
            content: controls.mark(&message.content),
            fields: fields.collect(),
        }
    }

    /// As [`mark`](Self::mark), for the descriptions of tools and for a template's variables.
    pub(crate) fn mark_json(&self, value: &Value) -> Value {
        self.0.encoder.controls.mark_json(value)
    }

    /// A conversation of marked messages, in the chat template. The date is always 1 January 2025, so that a run
    /// has the same tokens on the day that it is resumed.
    pub(crate) fn render_for_training(&self, conversation: Conversation) -> Result<String> {
        let date = chrono::DateTime::from_timestamp_nanos(1_735_732_800_000_000_000);
        self.0.template.render(conversation, date.into())
    }

    /// Encodes what the chat template wrote from byte `from` on, as it continues what is before.
    pub(crate) fn encode_rendered_from(&self, text: &str, from: usize, limit: usize) -> Result<Vec<u32>> {
        self.ids(&Unmarked::of(text), Unmarked::of(&text[..from]).text.len(), limit)
    }

    pub(crate) fn has_chat_template(&self) -> bool {
        self.0.template.exists()
    }

    /// Whether the chat template's source has `text` in it.
    pub(crate) fn template_mentions(&self, text: &str) -> bool {
        self.0.template.source.contains(text)
    }

    /// How messages name the file that holds the chat template.
    pub(crate) fn template_file(&self) -> &str {
        &self.0.template.file
    }

    /// The id of `eos_token`, if the config names one.
    pub(crate) fn end_of_text(&self) -> Option<u32> {
        self.0.end_of_text
    }

    /// The token with which the chat template ends an answer, if it has one.
    pub(crate) fn end_of_turn(&self) -> Option<u32> {
        self.0.end_of_turn
    }

    /// Whether `id` is a control token that ends an answer.
    pub(crate) fn is_end(&self, id: u32) -> bool {
        self.0.ends.contains(&id)
    }

    /// How those tokens are spelt.
    pub(crate) fn end_spellings(&self) -> impl Iterator<Item = &str> {
        self.0.ends.iter().filter_map(|&id| self.0.separators.spelling(id))
    }

    /// Decodes `ids`, leaving out special tokens.
    pub(crate) fn decode(&self, ids: &[u32]) -> Result<String> {
        // Some decoders cannot take an empty list.
        if !ids.iter().any(|&id| self.has_text(id)) {
            return Ok(String::new());
        }
        self.inner().decode(ids, true).map_err(|error| Error::format(&self.0.file, error))
    }

    /// Decodes `ids`, special tokens too.
    pub(crate) fn decode_all(&self, ids: &[u32]) -> Result<String> {
        if !ids.iter().any(|&id| self.spelling(id).is_some()) {
            return Ok(String::new());
        }
        self.inner().decode(ids, false).map_err(|error| Error::format(&self.0.file, error))
    }

    /// The token `id` as the vocabulary spells it.
    fn spelling(&self, id: u32) -> Option<String> {
        self.inner().id_to_token(id)
    }

    /// Starts to decode the tokens that follow `prompt`.
    pub(crate) fn stream(&self, prompt: &[u32]) -> TextStream {
        TextStream::new(self.clone(), prompt)
    }

    /// False for a special token, and for the padding rows that many models have past their vocabulary.
    pub(crate) fn has_text(&self, id: u32) -> bool {
        self.spelling(id).is_some_and(|token| !self.inner().get_added_vocabulary().is_special_token(&token))
    }

    /// Whether `id` is one of SentencePiece's fallback tokens, `<0x00>` to `<0xFF>`.
    pub(super) fn is_byte(&self, id: u32) -> bool {
        self.spelling(id).is_some_and(|token| token.len() == 6 && token.starts_with("<0x"))
    }

    fn inner(&self) -> &tokenizers::Tokenizer {
        &self.0.encoder.inner
    }

    fn ids(&self, text: &Unmarked, from: usize, limit: usize) -> Result<Vec<u32>> {
        self.0.encoder.encode(text, from, limit).map_err(|error| Error::format(&self.0.file, error))
    }
}

fn is_byte_level(decoder: &DecoderWrapper) -> bool {
    match decoder {
        DecoderWrapper::ByteLevel(_) => true,
        DecoderWrapper::Sequence(steps) => steps.get_decoders().iter().any(is_byte_level),
        _ => false,
    }
}
