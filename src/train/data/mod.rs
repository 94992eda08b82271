//! Training data as people have it: JSON, tables and plain text.

mod json;
mod message;
#[cfg(feature = "cli")]
mod prompts;
mod record;
mod row;
mod split;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[cfg(feature = "cli")]
pub(crate) use prompts::read_prompts;
pub(super) use record::{Chat, Content};
use row::Row;
pub use split::Split;

use crate::base::options::options;
use crate::base::{Error, Result};
use crate::formats::{decode_text, placeholder};

const MAX_BYTES: usize = 256 << 20;
/// More than any context holds. It bounds the work on one record before it is refused or cut.
const MAX_RECORD_BYTES: usize = 8 << 20;
/// The keys that a message or a description lists.
const MAX_LISTED_KEYS: usize = 20;

options! {
    /// Names the keys or columns of a [`Dataset`] that has other ones than the usual. Letter case does not matter.
    pub struct DataOptions {
        /// Where a record has its question: a text, or a list of messages.
        prompt_key: Option<String> as Into = None,
        /// Where it has the answer to learn.
        completion_key: Option<String> as Into = None,
        /// Where it has a text to learn whole, or a whole conversation.
        text_key: Option<String> as Into = None,
    }
}

/// Examples to [`finetune`](crate::Model::finetune) or [`evaluate`](crate::Model::evaluate) on. Clones are cheap.
///
/// A file is JSON Lines, one JSON array, CSV, TSV or plain text. These are the commonest forms of a record, and
/// `docs/finetuning.md` has them all.
///
/// | record | what is learnt |
/// |---|---|
/// | `{"messages": [{"role": …, "content": …}, …]}` | each of the assistant's turns, in the chat template |
/// | `{"prompt": …, "completion": …}` | the completion, as the assistant's answer to the prompt |
/// | `{"text": …}` | every token, and an end token after them |
#[derive(Clone)]
pub struct Dataset {
    pub(super) name: String,
    pub(super) records: Arc<Vec<Record>>,
    /// The validation data that lay beside it in a folder.
    pub(super) validation: Option<Box<Dataset>>,
    description: String,
}

pub(super) struct Record {
    /// The line that it starts on.
    pub line: usize,
    pub content: Content,
    /// False if it is marked as one not to learn from.
    pub wanted: bool,
}

impl Dataset {
    /// Reads a file of at most 256 MiB. Of a folder, it reads the files of [`Split::Train`] and, if there is one,
    /// [`Split::Validation`].
    #[cfg(not(target_arch = "wasm32"))]
    pub fn read(path: impl AsRef<std::path::Path>) -> Result<Self> {
        Self::read_with(path, &DataOptions::default())
    }

    /// As [`read`](Self::read), for data with keys of its own.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn read_with(path: impl AsRef<std::path::Path>, options: &DataOptions) -> Result<Self> {
        use std::io::Read;
        let path = path.as_ref();
        if path.is_dir() {
            let mut data = Self::read_with(Split::Train.require_in(path)?, options)?;
            if let Some(file) = Split::Validation.file_in(path)? {
                data.validation = Some(Self::read_with(file, options)?.into());
            }
            return Ok(data);
        }
        let name = path.display().to_string();
        let file = std::fs::File::open(path).map_err(Error::io(path))?;
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        check_size(&name, size)?;
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(Error::io(path))?;
        Self::parse_with(&name, bytes, options)
    }

    /// Parses a file's content. Errors call it `name`, and give the line. Where the extension of `name` does not
    /// tell the format, the content does.
    ///
    /// ```
    /// let error = brainfloat::Dataset::parse("chats", "{\"text\": \"Ahoy\"}\n{\"txt\": \"Ho\"}").unwrap_err();
    /// assert!(error.to_string().starts_with("chats: line 2: "));
    /// ```
    pub fn parse(name: &str, content: impl AsRef<[u8]>) -> Result<Self> {
        Self::parse_with(name, content, &DataOptions::default())
    }

    /// As [`parse`](Self::parse), for data with keys of its own.
    pub fn parse_with(name: &str, content: impl AsRef<[u8]>, options: &DataOptions) -> Result<Self> {
        if options.text_key.is_some() && (options.prompt_key.is_some() || options.completion_key.is_some()) {
            return Err(Error::argument(
                "data",
                "a text's key, or those of a prompt and a completion",
                "both",
            ));
        }
        let bytes = content.as_ref();
        check_size(name, bytes.len() as u64)?;
        if let Some(cause) = placeholder(bytes).or_else(|| binary_format(bytes)) {
            return Err(Error::unsupported(name, cause));
        }
        let text = decode_text(name, bytes)?;
        if let Some(at) = text.find('\0') {
            let line = 1 + newlines(&text[..at]);
            return Err(at_line(
                name,
                line,
                "this is not text, as it has a zero byte; save the file as UTF-8",
            ));
        }

        let mut reader =
            Reader { name, options, records: Vec::new(), forms: BTreeMap::new(), unused: BTreeSet::new() };
        let format = match Format::of(name, &text, options) {
            _ if text.trim().is_empty() => String::new(),
            Format::Json => {
                let expected = "\"messages\", \"prompt\" and \"completion\", or \"text\"";
                json::read(name, &text, expected, |line, row| reader.add(line, row))?
            }
            Format::Table => table::read(&text, &mut reader)?,
            Format::Plain => {
                reader.records.push(Record {
                    line: 1,
                    content: Content::Document(text.replace('\r', "\n")),
                    wanted: true,
                });
                "plain text".to_owned()
            }
        };
        if reader.records.is_empty() {
            return Err(Error::format(name, "there are no examples"));
        }
        let description = reader.describe(format);
        Ok(Self { name: name.into(), records: reader.records.into(), validation: None, description })
    }

    /// How the file was understood, in a sentence or two: its format, its records' forms, and the keys not used.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The validation data that lay beside it in a folder.
    pub fn validation(&self) -> Option<&Self> {
        self.validation.as_deref()
    }
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Dataset({:?}, {} records)", self.name, self.records.len())
    }
}

enum Format {
    Json,
    Table,
    Plain,
}

impl Format {
    fn of(name: &str, text: &str, options: &DataOptions) -> Self {
        let extension = name.rsplit_once('.').unwrap_or_default().1.to_ascii_lowercase();
        let start = text.trim_start();
        // Spreadsheets and Notepad give this extension to tables and to JSON too.
        let says_text = ["txt", "text", "md"].contains(&&*extension);
        let has_keys =
            [&options.prompt_key, &options.completion_key, &options.text_key].iter().any(|key| key.is_some());
        // A typo in its first line does not make JSON prose.
        let has_json = start.starts_with(['{', '[']) || start.lines().take(20).any(json::starts_with_record);
        match &*extension {
            "json" | "jsonl" | "ndjson" => Self::Json,
            "csv" | "tsv" | "tab" => Self::Table,
            _ if json::starts_with_record(start) || (has_json && !says_text) => Self::Json,
            _ if has_keys || table::is_table(text, !says_text) => Self::Table,
            _ => Self::Plain,
        }
    }
}

/// Collects a file's records, and how they were understood.
struct Reader<'a> {
    name: &'a str,
    options: &'a DataOptions,
    records: Vec<Record>,
    /// How many records were read from each list of keys.
    forms: BTreeMap<Vec<String>, usize>,
    unused: BTreeSet<String>,
}

impl Reader<'_> {
    fn add(&mut self, line: usize, mut row: Row) -> Result<()> {
        // A sheet's empty row, exported as JSON.
        if row.keys().next().is_none() {
            return Ok(());
        }
        let read = record::read(&mut row, self.options);
        let (content, wanted) = read.map_err(|cause| self.error(line, &cause))?;
        self.records.push(Record { line, content, wanted });
        self.unused.extend(row.keys().take(MAX_LISTED_KEYS - self.unused.len()).map(String::from));
        *self.forms.entry(row.into_taken()).or_default() += 1;
        Ok(())
    }

    fn error(&self, line: usize, cause: &str) -> Error {
        at_line(self.name, line, cause)
    }

    fn describe(&self, format: String) -> String {
        let forms = self.forms.iter().take(MAX_LISTED_KEYS).map(|(keys, count)| {
            format!("{count} record{} with {}", if *count == 1 { "" } else { "s" }, listed(keys))
        });
        let parts: Vec<_> = [format].into_iter().chain(forms).collect();
        let unused = if self.unused.is_empty() {
            String::new()
        } else {
            format!(" Not used: {}.", listed(&self.unused))
        };
        format!("{} is {}.{unused}", self.name, parts.join("; "))
    }
}

fn check_size(name: &str, bytes: u64) -> Result<()> {
    if bytes > MAX_BYTES as u64 {
        return Err(Error::unsupported(name, "the data is past the limit of 256 MiB"));
    }
    Ok(())
}

/// Recognises the formats that data sets also come in, and says what to do about them.
fn binary_format(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [b'P', b'A', b'R', b'1', ..]
        | [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..]
        | [0xFF, 0xFF, 0xFF, 0xFF, ..] => {
            Some("Parquet and Arrow files are not supported; export the data as JSON Lines or CSV")
        }
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => {
            Some("workbooks and zip archives are not supported; save the sheet as CSV in UTF-8, or unpack it")
        }
        [0x1F, 0x8B, ..] => Some("the file is compressed with gzip; unpack it"),
        _ => None,
    }
}

/// The first few of `keys`, quoted and kept short.
fn listed(keys: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoted = |key: &str| format!("{:?}", &key[..key.floor_char_boundary(40)]);
    keys.into_iter().take(MAX_LISTED_KEYS).map(|key| quoted(key.as_ref())).collect::<Vec<_>>().join(", ")
}

pub(super) fn at_line(name: &str, line: usize, cause: &str) -> Error {
    Error::format(name, format!("line {line}: {cause}"))
}

fn check_record_size(name: &str, line: usize, bytes: usize) -> Result<()> {
    if bytes > MAX_RECORD_BYTES {
        let cause = "the record is past the limit of 8 MiB; split it, or give a long text as a .txt file";
        return Err(at_line(name, line, cause));
    }
    Ok(())
}

fn newlines(text: &str) -> usize {
    text.bytes().filter(|&byte| byte == b'\n').count()
}
