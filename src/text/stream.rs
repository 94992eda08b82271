//! Decoding one token at a time.
//!
//! A token's text depends on its neighbours: a character may span several tokens, and SentencePiece drops
//! the space that starts a text. So new tokens are decoded behind the last ones shown, and the text of
//! those is cut off again.

use super::Tokenizer;
use crate::base::Result;

/// What a decoder puts for bytes that are not a whole character.
const REPLACEMENT: char = char::REPLACEMENT_CHARACTER;
/// The most tokens that one character can span.
const CHARACTER_TOKENS: usize = 4;
/// The most tokens held back. It keeps the time linear in text that never ends on a whole character.
const MAX_HELD: usize = 16;

/// Turns generated tokens into pieces of text that never split a character.
pub(crate) struct TextStream {
    tokenizer: Tokenizer,
    /// `context` tokens that have been shown, then those held back.
    window: Vec<u32>,
    context: usize,
    /// The text of the context, decoded alone.
    shown: String,
}

impl TextStream {
    pub(super) fn new(tokenizer: Tokenizer, prompt: &[u32]) -> Self {
        // The context is the shortest tail that starts on a character.
        let mut window = Vec::new();
        let tail = prompt.iter().rev().filter(|&&id| tokenizer.has_text(id)).take(CHARACTER_TOKENS);
        for &id in tail.collect::<Vec<_>>() {
            window.insert(0, id);
            if let Some(shown) = tokenizer.decode(&window).ok().filter(|text| !text.starts_with(REPLACEMENT))
            {
                return Self { tokenizer, context: window.len(), window, shown };
            }
        }
        Self { tokenizer, window: Vec::new(), context: 0, shown: String::new() }
    }

    /// Returns the text that `id` completes, which may be none.
    pub(crate) fn push(&mut self, id: u32) -> Result<String> {
        if !self.tokenizer.has_text(id) {
            return Ok(String::new());
        }
        self.window.push(id);
        let mut text = self.unshown()?;
        let held = self.window.len() - self.context;
        if !text.ends_with(REPLACEMENT) {
            self.keep(held)?;
        } else if held < MAX_HELD {
            text.clear();
        } else {
            // Only the last mark can still become a character, and its bytes lie in the last few tokens.
            self.keep(CHARACTER_TOKENS - 1)?;
            self.shown.pop();
            text.pop();
        }
        Ok(text)
    }

    /// Returns what was held back. A character that was cut short becomes one U+FFFD.
    pub(crate) fn finish(&mut self) -> Result<String> {
        let mut text = self.unshown()?;
        // Byte fallback gives a mark for each byte.
        if text.ends_with(REPLACEMENT) && self.window.last().is_some_and(|&id| self.tokenizer.is_byte(id)) {
            text.truncate(text.trim_end_matches(REPLACEMENT).len() + REPLACEMENT.len_utf8());
        }
        self.keep(0)?;
        Ok(text)
    }

    fn unshown(&self) -> Result<String> {
        match self.tokenizer.decode(&self.window)?.strip_prefix(&self.shown) {
            Some(text) => Ok(text.into()),
            // Byte fallback spoils a whole run of bytes for one that is unfinished, the context's included.
            None => self.tokenizer.decode(&self.window[self.context..]),
        }
    }

    /// Makes the last `count` tokens the context.
    fn keep(&mut self, count: usize) -> Result<()> {
        self.window.drain(..self.window.len() - count);
        self.context = count;
        self.shown = self.tokenizer.decode(&self.window)?;
        Ok(())
    }
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::text::fixtures::{self, TOKENIZERS};

    /// The text of each token, then that of `finish`.
    fn pieces(tokenizer: &Tokenizer, prompt: &[u32], ids: &[u32]) -> Vec<String> {
        let mut stream = tokenizer.stream(prompt);
        let mut pieces = Vec::new();
        for &id in ids {
            pieces.push(stream.push(id).unwrap());
            assert!(stream.window.len() <= 2 * MAX_HELD);
        }
        pieces.push(stream.finish().unwrap());
        pieces
    }

    #[test]
    fn a_character_comes_whole_or_as_one_mark() {
        for name in TOKENIZERS {
            let tokenizer = fixtures::load(&fixtures::path(name));
            let ids = tokenizer.encode("the🦀é", usize::MAX).unwrap();
            let (prompt, bytes) = ids.split_at(ids.len() - 6);
            assert_eq!(pieces(&tokenizer, prompt, bytes), ["", "", "", "🦀", "", "é", ""]);
            assert_eq!(pieces(&tokenizer, prompt, &bytes[..2]), ["", "", "\u{FFFD}"]);
            assert_eq!(pieces(&tokenizer, prompt, &bytes[..5]).concat(), "🦀\u{FFFD}");
        }
    }

    #[test]
    fn text_continues_its_prompt() {
        for name in TOKENIZERS {
            let tokenizer = fixtures::load(&fixtures::path(name));
            for (prompt, rest) in [("the", " sky  is\n blue"), ("🦀", "é the"), ("🦀", " the"), ("", "the")]
            {
                let ids = tokenizer.encode(&format!("{prompt}{rest}"), usize::MAX).unwrap();
                let (prompt, ids) = ids.split_at(tokenizer.encode(prompt, usize::MAX).unwrap().len());
                assert_eq!(pieces(&tokenizer, prompt, ids).concat(), rest, "{name}");
            }
        }
    }

    #[test]
    fn endless_unfinished_characters_keep_the_window_small() {
        let tokenizer = fixtures::load(&fixtures::path("byte_level"));
        let crab = tokenizer.encode("🦀", usize::MAX).unwrap();
        for count in 0..100 {
            let ids = [vec![crab[0]; count], crab.clone()].concat();
            assert_eq!(pieces(&tokenizer, &[], &ids).concat(), "\u{FFFD}".repeat(count) + "🦀");
        }
    }

    #[test]
    fn any_tokens_stream_as_they_decode() {
        let [bytes, words] = TOKENIZERS.map(|name| fixtures::load(&fixtures::path(name)));
        // Some of these ids are special, and some are past the vocabulary.
        proptest!(|(ids in prop::collection::vec(0..320u32, 0..80))| {
            prop_assert_eq!(pieces(&bytes, &[], &ids).concat(), bytes.decode(&ids).unwrap());
            pieces(&words, &ids, &ids);
        });
        proptest!(|(text in "( |the|sky|\n|é|🦀|</s>){0,20}")| {
            let ids = words.encode(&text, usize::MAX).unwrap();
            prop_assert_eq!(pieces(&words, &[], &ids).concat(), words.decode(&ids).unwrap());
        });
    }
}
