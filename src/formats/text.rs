//! Text and JSON files, as editors save them.

use serde::de::DeserializeOwned;

use super::{BOM, File, placeholder, read_start};
use crate::{Error, Result};

/// The largest tokenizers are about a quarter of this.
const MAX_BYTES: u64 = 128 << 20;

/// Reads a UTF-8 file of at most 128 MiB. Drops a byte order mark and turns CRLF into LF.
pub(crate) async fn read_text(file: &dyn File) -> Result<String> {
    if let Some(cause) = placeholder(&read_start(file).await?) {
        return Err(Error::format(file.name(), cause));
    }
    if file.size() > MAX_BYTES {
        let cause = format!("{} bytes is past the limit of {} MiB for text", file.size(), MAX_BYTES >> 20);
        return Err(Error::unsupported(file.name(), cause));
    }
    let mut bytes = vec![0; file.size() as usize];
    file.read_at(0, &mut bytes).await?;
    let text = str::from_utf8(bytes.strip_prefix(BOM).unwrap_or(&bytes))
        .map_err(|error| Error::format(file.name(), format!("expected UTF-8 text: {error}")))?;
    Ok(text.replace("\r\n", "\n"))
}

/// Reads a JSON file, within the limits of [`read_text`].
pub(crate) async fn read_json<T: DeserializeOwned>(file: &dyn File) -> Result<T> {
    serde_json::from_str(&read_text(file).await?).map_err(|error| {
        let cause = match error.classify() {
            serde_json::error::Category::Eof => format!("the file is cut off: {error}"),
            serde_json::error::Category::Syntax => format!("invalid JSON: {error}"),
            _ => error.to_string(),
        };
        Error::format(file.name(), cause)
    })
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use pollster::block_on;

    use super::*;
    use crate::formats::testing::{LFS_POINTER, Sparse, file};

    #[test]
    fn a_file_saved_on_windows_reads_clean() {
        assert_eq!(block_on(read_text(&file("\u{FEFF}a\r\né\r\n"))).unwrap(), "a\né\n");
        assert_eq!(block_on(read_json::<Vec<u8>>(&file("\u{FEFF}[1,\r\n2]"))).unwrap(), [1, 2]);
    }

    #[test]
    fn errors_name_the_file_and_the_cause() {
        for (file, cause) in [
            (file(LFS_POINTER), "Git LFS pointer"),
            (file("\n<!DOCTYPE HTML>\n<title>404</title>"), "HTML page"),
            (file(b"\xFF\xFE[\0]\0"), "UTF-8"),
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
