//! Reads a user's text.

use std::io::Read;

use crate::{Failure, Outcome};

/// Far more than any context holds.
const MAX_BYTES: u64 = 16 << 20;

/// UTF-8 text without a BOM, and with LF for CRLF.
pub fn read_text(name: impl std::fmt::Display, source: std::io::Result<impl Read>) -> Outcome<String> {
    let failure = |cause: &dyn std::fmt::Display| Failure::Error(format!("{name}: {cause}"));
    let mut bytes = Vec::new();
    source
        .and_then(|source| source.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| failure(&error))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(failure(&"the text is past the limit of 16 MiB"));
    }
    let text = str::from_utf8(&bytes).map_err(|error| failure(&format!("{error}; save it as UTF-8")))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n"))
}
