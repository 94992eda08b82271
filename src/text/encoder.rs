//! Text to ids, a piece at a time.
//!
//! `tokenizers` needs over a hundred bytes of memory for each byte that it is given. In pieces, a long text takes
//! no more than a short one, and the work can stop as soon as there are too many ids.

use std::ops::Range;

use tokenizers::normalizer::Range::Original;
use tokenizers::{
    Model, NormalizedString, Normalizer, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer,
    Result, Token, Tokenizer,
};

use super::controls::{Controls, Unmarked};

/// A piece ends at the first end of a word after this many bytes, which is the end of a token too.
const PIECE: usize = 32 << 10;
/// Failing that, it ends here, and one token may be split.
const LONGEST_PIECE: usize = 256 << 10;
/// The bytes before a piece that are read with it, so that it is not taken for the start of a text.
const LEAD: usize = 64;

pub(super) struct Encoder {
    pub inner: Tokenizer,
    /// The added tokens that only a template or a raw text may give.
    pub controls: Controls,
}

impl Encoder {
    /// The ids of `text` from byte `from` on, without a start or an end token. If they are more than `limit`,
    /// only some past it are given.
    pub fn encode(&self, text: &Unmarked, from: usize, limit: usize) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        let mut start = from;
        while start < text.text.len() && ids.len() <= limit {
            let end = self.end_of_piece(&text.text, start);
            self.encode_piece(text, start..end, &mut ids)?;
            start = end;
        }
        Ok(ids)
    }

    fn end_of_piece(&self, text: &str, start: usize) -> usize {
        let earliest = text.ceil_char_boundary(start + PIECE);
        let latest = text.ceil_char_boundary(start + LONGEST_PIECE);
        let ends_word = |&at: &usize| {
            text.as_bytes()[at].is_ascii_whitespace() && text[..at].ends_with(char::is_alphanumeric)
        };
        let end = (earliest..latest).find(ends_word).unwrap_or(latest);
        if end == text.len() {
            return end;
        }
        // It never ends inside a control token.
        let near = text.floor_char_boundary(end - LEAD)..text.ceil_char_boundary(end + LEAD);
        let tokens = self.controls.find_in(&text[near.clone()]);
        let around = tokens.filter(|token| token.contains(&(end - near.start)));
        around.map(|token| near.start + token.start).min().unwrap_or(end)
    }

    fn encode_piece(&self, text: &Unmarked, piece: Range<usize>, ids: &mut Vec<u32>) -> Result<()> {
        let lead = text.text.floor_char_boundary(piece.start.saturating_sub(LEAD));
        let cut = piece.start - lead;
        let mut splits = self.split_at_added_tokens(text, lead..piece.end, cut)?;
        if let Some(pre_tokenizer) = self.inner.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut splits)?;
        }
        if cut > 0 {
            splits.split(|_, word| Ok(part_from(word, cut)))?;
        }
        splits.tokenize(|word| self.tokenize(word.get()))?;
        for (_, (start, _), tokens) in splits.get_splits(OffsetReferential::Original, OffsetType::Byte) {
            if start >= cut {
                ids.extend(tokens.iter().flatten().map(|token| token.id));
            }
        }
        Ok(())
    }

    /// Splits `range` of the text at its added tokens, and normalises the rest. A token that lies across `cut`,
    /// or that was meant as text, is no token.
    fn split_at_added_tokens(
        &self,
        text: &Unmarked,
        range: Range<usize>,
        cut: usize,
    ) -> Result<PreTokenizedString> {
        let piece = &text.text[range.clone()];
        let normalizer = self.inner.get_normalizer();
        let found = self.inner.get_added_vocabulary().extract_and_normalize(normalizer, piece);
        let mut genuine = Vec::new();
        let mut all_genuine = true;
        for (_, (start, end), tokens) in found.get_splits(OffsetReferential::Original, OffsetType::Byte) {
            let Some(tokens) = tokens else { continue };
            let spelling = self.controls.spelling(tokens[0].id);
            let in_text = range.start + start..range.start + end;
            if (end <= cut || start >= cut) && spelling.is_none_or(|token| text.means_control(in_text, token))
            {
                genuine.push((start..end, tokens.clone()));
            } else {
                all_genuine = false;
            }
        }
        if all_genuine {
            return Ok(found);
        }

        let mut splits = PreTokenizedString::from(piece);
        splits.split(|_, whole| {
            let mut parts = Vec::new();
            let mut done = 0;
            let part = |range: Range<usize>| whole.slice(tokenizers::normalizer::Range::Normalized(range));
            for (token, tokens) in &genuine {
                parts.extend(part(done..token.start).map(|between| (between, None)));
                parts.extend(part(token.clone()).map(|token| (token, Some(tokens.clone()))));
                done = token.end;
            }
            parts.extend(part(done..piece.len()).map(|rest| (rest, None)));
            Ok(parts)
        })?;
        if let Some(normalizer) = normalizer {
            splits.normalize(|part| normalizer.normalize(part))?;
        }
        Ok(splits)
    }

    /// The tokens of text. A vocabulary may hold the control tokens too, and one that it picks is spelt out.
    fn tokenize(&self, word: &str) -> Result<Vec<Token>> {
        let model = self.inner.get_model();
        let mut tokens = model.tokenize(word)?;
        for at in (0..tokens.len()).rev() {
            let Token { id, offsets: (start, end), .. } = tokens[at];
            let Some(spelling) = self.controls.spelling(id) else { continue };
            // The unknown token is one of them, and stands for other text than its own.
            if word.get(start..end) == Some(spelling) {
                let mut letters = Vec::new();
                for letter in spelling.split_inclusive(|_| true) {
                    letters.extend(model.tokenize(letter)?);
                }
                tokens.splice(at..=at, letters);
            }
        }
        Ok(tokens)
    }
}

/// What `word` holds of the original text from byte `cut` on.
fn part_from(word: NormalizedString, cut: usize) -> Option<NormalizedString> {
    match word.offsets_original() {
        (start, _) if start >= cut => Some(word),
        (_, end) if end <= cut => None,
        (start, _) => word.slice(Original(cut - start..)),
    }
}
