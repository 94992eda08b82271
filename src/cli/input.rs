//! Reads a user's text.

use std::io::{BufRead, Read};
use std::path::Path;

use crate::cli::{Failure, Outcome};

/// Far more than any context holds.
const MAX_BYTES: u64 = 16 << 20;

/// A whole file or stream, as [`crate::decode_text`] reads it.
pub fn read_text(name: impl std::fmt::Display, source: std::io::Result<impl Read>) -> Outcome<String> {
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    decode(&name.to_string(), read, &bytes)
}

/// What messages call the file, and its text. The path `-` stands for stdin.
pub fn read_file_or_stdin(path: &Path) -> Outcome<(String, String)> {
    if path == Path::new("-") {
        return Ok(("stdin".to_owned(), read_text("stdin", Ok(std::io::stdin()))?));
    }
    Ok((path.display().to_string(), read_text(path.display(), std::fs::File::open(path))?))
}

/// The next line of stdin, or `None` at its end.
pub fn read_line() -> Outcome<Option<String>> {
    let mut bytes = Vec::new();
    match std::io::stdin().lock().take(MAX_BYTES + 1).read_until(b'\n', &mut bytes) {
        Ok(0) => Ok(None),
        read => decode("stdin", read, &bytes).map(Some),
    }
}

fn decode(name: &str, read: std::io::Result<usize>, bytes: &[u8]) -> Outcome<String> {
    match read {
        Ok(count) if count as u64 <= MAX_BYTES => Ok(crate::decode_text(name, bytes)?.into_owned()),
        Ok(_) => Err(Failure::Error(format!("{name}: the text is past the limit of 16 MiB"))),
        Err(error) => Err(Failure::Error(format!("{name}: {error}"))),
    }
}
