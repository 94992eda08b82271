//! JSON for the code that every build has: options, reports and safetensors headers.
//!
//! `serde_json`'s reader is compiled afresh for each type, which came to a tenth of the npm package. This one
//! does its work in a few functions that all types share. Enums are read only by the names of unit variants.

use std::fmt::Display;

use serde::Serialize;
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error as _, Expected, IntoDeserializer, MapAccess,
    SeqAccess, Unexpected as Token, Visitor,
};

use crate::base::decimal::{self, Decimal};

const MAX_DEPTH: usize = 128;

/// Why a text is not the JSON of a type.
#[derive(Debug)]
pub(crate) struct Invalid {
    pub cause: Box<str>,
    /// How many bytes had been read.
    pub at: usize,
    /// The last key among them, or nothing.
    #[cfg_attr(not(all(feature = "js", target_arch = "wasm32")), allow(dead_code, reason = "for options"))]
    pub key: String,
}

pub(crate) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Invalid> {
    let mut reader = Reader { json, ..Reader::default() };
    let value = T::deserialize(&mut reader).and_then(|value| reader.end().map(|()| value));
    value.map_err(|Cause(cause)| Invalid { cause, at: reader.at, key: reader.key })
}

/// `value` as JSON. Its maps must have strings as keys.
pub(crate) fn to_string(value: &(impl Serialize + ?Sized)) -> String {
    let mut json = Vec::new();
    let written = value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, Decimals));
    written.ok().and_then(|()| String::from_utf8(json).ok()).expect("every key is a string")
}

/// Prints floats as the rest of the crate does, and not with `serde_json`'s own code.
struct Decimals;

impl serde_json::ser::Formatter for Decimals {
    fn write_f32<W: ?Sized + std::io::Write>(&mut self, out: &mut W, value: f32) -> std::io::Result<()> {
        out.write_all(format!("{value:?}").as_bytes())
    }

    fn write_f64<W: ?Sized + std::io::Write>(&mut self, out: &mut W, value: f64) -> std::io::Result<()> {
        out.write_all(format!("{:?}", Decimal(value)).as_bytes())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Cause(Box<str>);

impl serde::de::Error for Cause {
    fn custom<T: Display>(cause: T) -> Self {
        Self(cause.to_string().into())
    }

    fn invalid_type(got: Token, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("invalid type: {}, expected {expected}", describe(got)))
    }

    fn invalid_value(got: Token, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("invalid value: {}, expected {expected}", describe(got)))
    }
}

/// In serde's words, whose own `Display` would print a plain float.
fn describe(token: Token) -> String {
    match token {
        Token::Bool(value) => format!("boolean `{value}`"),
        Token::Unsigned(value) => format!("integer `{value}`"),
        Token::Signed(value) => format!("integer `{value}`"),
        Token::Float(value) => format!("floating point `{:?}`", Decimal(value)),
        Token::Str(text) => format!("string {text:?}"),
        Token::Seq => "sequence".into(),
        Token::Map => "map".into(),
        _ => "null".into(),
    }
}

type Read<T> = Result<T, Cause>;

#[derive(Default)]
struct Reader<'a> {
    json: &'a [u8],
    at: usize,
    depth: usize,
    /// Whether a bracket has just opened, so that no comma is due.
    opened: bool,
    /// The last string, and the last key.
    text: String,
    key: String,
}

impl Reader<'_> {
    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.json.get(self.at) {
            self.at += 1;
        }
        self.json.get(self.at).copied()
    }

    /// Skips white space, and then `word` if it is next.
    fn eat(&mut self, word: &str) -> bool {
        let found = self.peek().is_some() && self.json[self.at..].starts_with(word.as_bytes());
        self.at += if found { word.len() } else { 0 };
        found
    }

    fn expected(&self, what: impl Display) -> Cause {
        let ending = if self.at < self.json.len() { "" } else { ", but the text ends" };
        Cause::custom(format_args!("expected {what}{ending}"))
    }

    fn end(&mut self) -> Read<()> {
        self.peek().map_or(Ok(()), |_| Err(self.expected("nothing after the value")))
    }

    /// A plain value, or the bracket that opens a list or a map.
    fn token(&mut self) -> Read<Token<'_>> {
        match self.peek() {
            Some(b'"') => self.string().map(|()| Token::Str(&self.text)),
            Some(b'-' | b'0'..=b'9') => self.number(),
            Some(b'[' | b'{') if self.depth == MAX_DEPTH => Err(self.expected("at most 128 levels")),
            Some(bracket @ (b'[' | b'{')) => {
                (self.at, self.depth, self.opened) = (self.at + 1, self.depth + 1, true);
                Ok(if bracket == b'[' { Token::Seq } else { Token::Map })
            }
            _ if self.eat("true") => Ok(Token::Bool(true)),
            _ if self.eat("false") => Ok(Token::Bool(false)),
            _ if self.eat("null") => Ok(Token::Unit),
            _ => Err(self.expected("a value")),
        }
    }

    fn number(&mut self) -> Read<Token<'static>> {
        let rest = &self.json[self.at..];
        let len = rest.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
        let text = str::from_utf8(&rest[..len]).unwrap_or_default();
        let digits = text.strip_prefix('-').unwrap_or(text);
        let token = match (digits.parse::<u64>(), digits.as_bytes()) {
            (Ok(n), [b'0'] | [b'1'..=b'9', ..]) if digits.len() == len => Token::Unsigned(n),
            (Ok(n), [b'1'..=b'9', ..]) if n <= 1 << 63 => Token::Signed(n.wrapping_neg() as i64),
            _ => Token::Float(decimal::parse(text).ok_or_else(|| self.expected("a finite number"))?),
        };
        self.at += len;
        Ok(token)
    }

    /// Reads from a quotation mark to the next into `text`.
    fn string(&mut self) -> Read<()> {
        self.text.clear();
        self.at += 1;
        loop {
            let rest = &self.json[self.at..];
            let len = rest.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')).count();
            self.text += str::from_utf8(&rest[..len]).map_err(|_| self.expected("UTF-8 text"))?;
            self.at += len;
            match rest[len..] {
                [b'"', ..] => break,
                [b'\\', ref escape @ ..] => {
                    let (letter, len) = unescape(escape).ok_or_else(|| self.expected("a valid escape"))?;
                    self.text.push(letter);
                    self.at += 1 + len;
                }
                [] => return Err(self.expected("the end of the string")),
                _ => return Err(self.expected("a string without control characters")),
            }
        }
        self.at += 1;
        Ok(())
    }

    /// Reads a string for a visitor that takes nothing else.
    fn text(&mut self, expected: &dyn Expected) -> Read<&str> {
        match self.token()? {
            Token::Str(text) => Ok(text),
            other => Err(Cause::invalid_type(other, expected)),
        }
    }

    /// Reads the opening bracket of a list or a map.
    fn open(&mut self, list: bool, expected: &dyn Expected) -> Read<()> {
        match (self.token()?, list) {
            (Token::Seq, true) | (Token::Map, false) => Ok(()),
            (other, _) => Err(Cause::invalid_type(other, expected)),
        }
    }

    /// Whether an item comes before the closing `bracket`.
    fn has_item(&mut self, bracket: u8) -> Read<bool> {
        let more = self.peek() != Some(bracket);
        if !std::mem::take(&mut self.opened) && more && !self.eat(",") {
            return Err(self.expected(format_args!("`,` or `{}`", char::from(bracket))));
        }
        Ok(more)
    }

    /// Reads the next key into `key`, if there is one.
    fn has_key(&mut self) -> Read<bool> {
        if !self.has_item(b'}')? {
            return Ok(false);
        } else if self.peek() != Some(b'"') {
            return Err(self.expected("a string as a key"));
        }
        self.string()?;
        std::mem::swap(&mut self.key, &mut self.text);
        if self.eat(":") { Ok(true) } else { Err(self.expected("`:`")) }
    }

    fn close(&mut self, bracket: &str) -> Read<()> {
        (self.depth, self.opened) = (self.depth - 1, false);
        if self.eat(",") {
            return Err(Cause::custom("too many items"));
        }
        if self.eat(bracket) { Ok(()) } else { Err(self.expected(format_args!("`{bracket}`"))) }
    }

    fn list<'de, V: Visitor<'de>>(&mut self, visitor: V) -> Read<V::Value> {
        visitor.visit_seq(&mut *self).and_then(|list| self.close("]").map(|()| list))
    }

    fn map<'de, V: Visitor<'de>>(&mut self, visitor: V) -> Read<V::Value> {
        visitor.visit_map(&mut *self).and_then(|map| self.close("}").map(|()| map))
    }
}

/// The letter that follows a backslash, and the number of bytes that spell it.
fn unescape(escape: &[u8]) -> Option<(char, usize)> {
    if let Some(place) = br#""\/bfnrt"#.iter().position(|letter| Some(letter) == escape.first()) {
        return Some((b"\"\\/\x08\x0c\n\r\t"[place].into(), 1));
    }
    let unit = |text: &[u8], prefix: &[u8]| {
        let digits = text.strip_prefix(prefix)?.get(..4)?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    };
    let units = [unit(escape, b"u")?, unit(&escape[5..], br"\u").unwrap_or(0)];
    let letter = char::decode_utf16(units).next()?.ok()?;
    Some((letter, 6 * letter.len_utf16() - 1))
}

/// Declares methods of `Deserializer` that do as another does.
macro_rules! as_for {
    ($other:ident: $($method:ident($($type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $type,)* visitor: V) -> Read<V::Value> {
            self.$other(visitor)
        }
    )*};
}

type Names = &'static [&'static str];

impl<'de> Deserializer<'de> for &mut Reader<'_> {
    type Error = Cause;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.token()? {
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Signed(value) => visitor.visit_i64(value),
            Token::Float(value) => visitor.visit_f64(value),
            Token::Str(text) => visitor.visit_str(text),
            Token::Seq => self.list(visitor),
            Token::Map => self.map(visitor),
            _ => visitor.visit_unit(),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.token()? {
            Token::Bool(value) => visitor.visit_bool(value),
            other => Err(Cause::invalid_type(other, &visitor)),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.token()? {
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Signed(value) => visitor.visit_i64(value),
            Token::Float(value) => visitor.visit_f64(value),
            other => Err(Cause::invalid_type(other, &visitor)),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        let text = self.text(&visitor)?;
        visitor.visit_str(text)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: Names, visitor: V) -> Read<V::Value> {
        let name = self.text(&visitor)?;
        visitor.visit_enum(name.into_deserializer())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        if self.eat("null") { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.open(true, &visitor).and_then(|()| self.list(visitor))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.open(false, &visitor).and_then(|()| self.map(visitor))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Read<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    as_for!(deserialize_f64: deserialize_f32() deserialize_u8() deserialize_u16() deserialize_u32()
        deserialize_u64() deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64());
    as_for!(deserialize_str: deserialize_string() deserialize_char() deserialize_identifier());
    as_for!(deserialize_seq: deserialize_tuple(usize) deserialize_tuple_struct(&str, usize));
    as_for!(deserialize_map: deserialize_struct(&str, Names));
    serde::forward_to_deserialize_any!(bytes byte_buf unit unit_struct ignored_any);
}

impl<'de> SeqAccess<'de> for Reader<'_> {
    type Error = Cause;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Read<Option<T::Value>> {
        if self.has_item(b']')? { seed.deserialize(self).map(Some) } else { Ok(None) }
    }
}

impl<'de> MapAccess<'de> for Reader<'_> {
    type Error = Cause;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Read<Option<K::Value>> {
        if self.has_key()? {
            seed.deserialize(self.key.as_str().into_deserializer()).map(Some)
        } else {
            Ok(None)
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Read<V::Value> {
        seed.deserialize(self)
    }
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    const SAMPLE: &str = r#" {"a\u00e9\ud83d\ude00é":[0,-0,10,-9223372036854775808,18446744073709551616,-1.5e-3],
        "\"\\\/\b\f\n\r\t" : {"":[[],{}],"b":[true,false,null]}} "#;

    #[test]
    fn accepts_and_refuses_as_serde_json_does_after_any_one_change() {
        let mut accepted = 0;
        for at in 0..SAMPLE.len() {
            let (before, after) = SAMPLE.as_bytes().split_at(at);
            let changes =
                (0..=255).flat_map(|byte| [0, 1].map(|cut| [before, &[byte], &after[cut..]].concat()));
            for text in changes.chain([before.to_vec(), [before, &after[1..]].concat()]) {
                let ours = parse::<Value>(&text).ok();
                assert_eq!(ours, serde_json::from_slice(&text).ok(), "{}", text.escape_ascii());
                accepted += usize::from(ours.is_some());
            }
        }
        assert!(accepted > 1000);
    }

    #[test]
    fn errors_give_the_cause_the_place_and_the_key() {
        for (text, cause, at, key) in [
            (r#"{"stride":[1,-2]}"#, "invalid value: integer `-2`, expected usize", 15, "stride"),
            (r#"{"stride":[1,2,3]}"#, "too many items", 15, "stride"),
            (r#"{"groups":null}"#, "invalid type: null, expected usize", 14, "groups"),
            (r#"{"groups":1"#, "expected `,` or `}`, but the text ends", 11, "groups"),
            ("[]", "invalid type: sequence, expected struct Conv2dOptions", 1, ""),
        ] {
            let error = parse::<crate::ops::Conv2dOptions>(text.as_bytes()).unwrap_err();
            assert_eq!((&*error.cause, error.at, &*error.key), (cause, at, key));
        }
        assert_eq!(&*parse::<Value>(&[b'['; 100_000]).unwrap_err().cause, "expected at most 128 levels");
    }

    proptest! {
        #[test]
        fn what_is_written_reads_back(text: String, count: u64, signed: i64, bits: u64) {
            let value = (text, count, signed);
            prop_assert_eq!(parse::<(String, u64, i64)>(to_string(&value).as_bytes()).unwrap(), value);
            let float = f64::from_bits(bits);
            prop_assert_eq!(to_string(&float).parse().ok(), float.is_finite().then_some(float));
        }
    }
}
