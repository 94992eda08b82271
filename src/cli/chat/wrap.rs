//! Breaks text at words while it arrives in pieces.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub struct Wrapper {
    width: usize,
    column: usize,
    /// The spaces and the word after them, whose line is not known yet.
    spaces: String,
    word: String,
}

impl Wrapper {
    pub fn new(width: usize) -> Self {
        Self { width, column: 0, spaces: String::new(), word: String::new() }
    }

    /// Gives the text that has found its place.
    pub fn push(&mut self, text: &str) -> String {
        let mut placed = String::new();
        for c in text.chars() {
            // Chinese and Japanese have no spaces, and may break before any of their wide characters.
            if c.is_whitespace() || c.width() == Some(2) || self.word.width() >= self.width {
                placed += &self.finish();
            }
            match c {
                '\n' => {
                    placed.push(c);
                    self.spaces.clear();
                    self.column = 0;
                }
                '\t' => self.spaces += "    ",
                c if c.is_whitespace() => self.spaces.push(c),
                c => self.word.push(c),
            }
        }
        placed
    }

    /// Places the word that has begun.
    pub fn finish(&mut self) -> String {
        if self.word.is_empty() {
            return String::new();
        }
        let (spaces, word) = (std::mem::take(&mut self.spaces), std::mem::take(&mut self.word));
        let end = self.column + spaces.width() + word.width();
        let breaks = end > self.width && self.column > 0;
        self.column = if breaks { word.width() } else { end };
        if breaks { format!("\n{word}") } else { spaces + &word }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_end_at_words_whatever_the_pieces() {
        for (text, wrapped) in [
            ("one two three four", "one two\nthree\nfour"),
            ("a\n\n  if b:\n\tc", "a\n\n  if b:\n    c"),
            ("see abcdefghijk", "see\nabcdefgh\nijk"),
            ("東京の天気は", "東京の天\n気は"),
        ] {
            let mut wrapper = Wrapper::new(8);
            let pieces: String = text.split_inclusive(|_| true).map(|piece| wrapper.push(piece)).collect();
            assert_eq!(pieces + &wrapper.finish(), wrapped);
        }
    }
}
