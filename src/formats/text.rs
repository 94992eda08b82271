//! Text and JSON files, as editors save them.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{File, placeholder, read_start};
use crate::base::{Error, Result};

/// The largest tokenizers are about a quarter of this.
const MAX_BYTES: u64 = 128 << 20;

/// A text file's content, and how messages name the file.
pub(crate) struct TextFile {
    pub name: String,
    pub text: String,
}

impl TextFile {
    /// Reads a file of at most 128 MiB, as [`decode_text`] does.
    pub async fn read(file: &dyn File) -> Result<Self> {
        if let Some(cause) = placeholder(&read_start(file).await?) {
            return Err(Error::format(file.name(), cause));
        }
        if file.size() > MAX_BYTES {
            let cause =
                format!("{} bytes is past the limit of {} MiB for text", file.size(), MAX_BYTES >> 20);
            return Err(Error::unsupported(file.name(), cause));
        }
        let mut bytes = vec![0; file.size() as usize];
        file.read_at(0, &mut bytes).await?;
        Ok(Self { name: file.name().into(), text: decode_text(file.name(), &bytes)?.into_owned() })
    }
}

/// The text of a file as an editor saved it: UTF-8, or UTF-16 with a byte order mark. The mark is dropped, and
/// CRLF becomes LF. An error calls the file `name`.
///
/// ```
/// assert_eq!(brainfloat::decode_text("notes.txt", b"\xFF\xFEa\0\r\0\n\0")?, "a\n");
/// # Ok::<_, brainfloat::Error>(())
/// ```
pub fn decode_text<'a>(name: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
    if damaged {
        let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().split('\n').count();
        return Err(Error::format(name, format!("line {line}: this is not UTF-8; save the file as UTF-8")));
    }
    Ok(if text.contains("\r\n") { text.replace("\r\n", "\n").into() } else { text })
}

/// Reads a JSON file, within the limits of [`TextFile::read`].
pub(crate) async fn read_json<T: DeserializeOwned>(file: &dyn File) -> Result<T> {
    parse_json(&TextFile::read(file).await?)
}

pub(crate) fn parse_json<'a, T: Deserialize<'a>>(file: &'a TextFile) -> Result<T> {
    serde_json::from_str(&file.text).map_err(|error| {
        let cause = match error.classify() {
            serde_json::error::Category::Eof => format!("the file is cut off: {error}"),
            serde_json::error::Category::Syntax => format!("invalid JSON: {error}"),
            _ => error.to_string(),
        };
        Error::format(&file.name, cause)
    })
}

/// Parses an object that Python wrote. `NaN` and `Infinity` become strings, so they are an error only for a
/// setting that is read.
pub(crate) fn parse_config(file: &TextFile) -> Result<Map<String, Value>> {
    parse_json(file).or_else(|_| {
        let text = replace_non_finite(&file.text, |number| format!("\"{number}\"")).into_owned();
        parse_json(&TextFile { name: file.name.clone(), text })
    })
}

/// Replaces the numbers that Python's `json` writes and JSON lacks: `NaN`, `Infinity` and `-Infinity`.
pub(crate) fn replace_non_finite(json: &str, with: impl Fn(&str) -> String) -> Cow<'_, str> {
    static STRING_OR_NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|NaN|-?Infinity"#).expect("the pattern is valid"));
    STRING_OR_NUMBER.replace_all(json, |found: &Captures| match &found[0] {
        string if string.starts_with('"') => string.to_owned(),
        number => with(number),
    })
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use pollster::block_on;

    use super::*;
    use crate::formats::testing::{LFS_POINTER, Sparse, file};

    #[test]
    fn a_file_saved_on_windows_reads_clean() {
        assert_eq!(block_on(TextFile::read(&file("\u{FEFF}a\r\né\r\n"))).unwrap().text, "a\né\n");
        assert_eq!(block_on(read_json::<Vec<u8>>(&file(b"\xFF\xFE[\x007\0]\0"))).unwrap(), [7]);
        assert_eq!(block_on(read_json::<Vec<u8>>(&file("\u{FEFF}[1,\r\n2]"))).unwrap(), [1, 2]);
    }

    #[test]
    fn a_config_may_hold_pythons_numbers() {
        let text = r#"{"a": [NaN, -Infinity], "b": "NaN \" Infinity"}"#.into();
        let config = parse_config(&TextFile { name: "config".into(), text }).unwrap();
        assert_eq!(
            Value::from(config),
            serde_json::json!({ "a": ["NaN", "-Infinity"], "b": "NaN \" Infinity" })
        );
    }

    #[test]
    fn errors_name_the_file_and_the_cause() {
        for (file, cause) in [
            (file(LFS_POINTER), "Git LFS pointer"),
            (file("\n<!DOCTYPE HTML>\n<title>404</title>"), "HTML page"),
            (file(b"[\n\"\xE9\"]"), "line 2: this is not UTF-8"),
            (file(""), "cut off"),
            (file("[1, 2"), "cut off"),
            (file("[1,]"), "invalid JSON"),
            (file("[\"a\"]"), "expected u8"),
            (Sparse { start: vec![], size: 1 << 40 }, "128 MiB"),
        ] {
            let error = block_on(read_json::<Vec<u8>>(&file)).unwrap_err().to_string();
            assert!(error.starts_with("test-file: ") && error.contains(cause), "{error}");
        }
    }
}
