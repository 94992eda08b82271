//! Records as JSON Lines, or as one JSON array.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::row::Row;
use super::{at_line, check_record_size, newlines};
use crate::base::Result;
use crate::formats::replace_non_finite;

/// Whether `text` starts as an object or a list of objects does, and not as prose with a bracket.
pub(super) fn starts_with_record(text: &str) -> bool {
    let text = text.strip_prefix('[').unwrap_or(text).trim_start();
    text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
}

/// Passes each record to `add` with its line, and gives the name of the format. `expected` says what a record holds.
pub(super) fn read(
    name: &str,
    text: &str,
    expected: &str,
    mut add: impl FnMut(usize, Row) -> Result<()>,
) -> Result<String> {
    // pandas and Python write NaN for a missing value.
    let has_non_finite = text.contains("NaN") || text.contains("Infinity");
    let text = if has_non_finite { replace_non_finite(text, |_| "null".into()) } else { Cow::from(text) };
    let mut cursor = Cursor { rest: &text, line: 1 };
    let array = cursor.skip('[');
    let mut more = !(array && cursor.skip(']'));
    while more && (!cursor.at_end() || array) {
        let line = cursor.line;
        let json = cursor.value(array).map_err(|cause| at_line(name, cursor.line, &cause))?;
        check_record_size(name, line, json.len())?;
        let value = serde_json::from_str(json).map_err(|error| invalid(&error));
        let row = value.and_then(|value| Row::of(value, expected));
        add(line, row.map_err(|cause| at_line(name, line, &cause))?)?;
        more = !array || cursor.skip(',');
        if !more && !cursor.skip(']') {
            return Err(at_line(name, cursor.line, "invalid JSON: expected `,` or `]`"));
        }
    }
    if !cursor.at_end() {
        return Err(at_line(
            name,
            cursor.line,
            "there is more after the array; give one array, or one object a line",
        ));
    }
    Ok(if array { "a JSON array" } else { "JSON Lines" }.into())
}

fn invalid(error: &serde_json::Error) -> String {
    let text = error.to_string();
    format!("invalid JSON: {}", text.rsplit_once(" at line ").map_or(&*text, |parts| parts.0))
}

/// Steps through JSON values, and knows its line.
struct Cursor<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Cursor<'a> {
    fn advance(&mut self, bytes: usize) -> &'a str {
        let (passed, rest) = self.rest.split_at(bytes);
        self.line += newlines(passed);
        self.rest = rest;
        passed
    }

    /// Skips white space first, and byte order marks: joined files have them in the middle.
    fn at_end(&mut self) -> bool {
        let blank = |c: char| c.is_whitespace() || c == '\u{feff}';
        self.advance(self.rest.len() - self.rest.trim_start_matches(blank).len());
        self.rest.is_empty()
    }

    /// Skips `mark`, if it comes next.
    fn skip(&mut self, mark: char) -> bool {
        let found = !self.at_end() && self.rest.starts_with(mark);
        self.advance(found.into());
        found
    }

    /// The text of the next value. After an error, `line` is the one to blame. Outside an array that is where
    /// the value starts, as the parser notices a line that is cut short only on the next.
    fn value(&mut self, in_array: bool) -> Result<&'a str, String> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter::<IgnoredAny>();
        match values.next().ok_or("invalid JSON: the array is cut off")? {
            Ok(_) => Ok(self.advance(values.byte_offset())),
            Err(error) => {
                self.line += if in_array { error.line().saturating_sub(1) } else { 0 };
                Err(invalid(&error))
            }
        }
    }
}
