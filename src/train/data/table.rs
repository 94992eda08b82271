//! Records as the rows of a table, as spreadsheets save one.

use serde_json::Value;

use super::record::{Form, no_form};
use super::row::{Row, same_key};
use super::{DataOptions, Reader};
use crate::base::Result;

const SEPARATORS: [(u8, &str); 4] = [(b',', "commas"), (b';', "semicolons"), (b'\t', "tabs"), (b'|', "bars")];
/// The header is looked for in this many rows and bytes. A title or notes may stand above it.
const ROWS_SEARCHED: usize = 20;
const BYTES_SEARCHED: usize = 64 << 10;

#[derive(Clone, Copy)]
struct Dialect {
    separator: u8,
    /// Some programs write tab-separated cells as they are, quotation marks and all.
    quoting: bool,
}

/// One row that is not empty.
struct Cells<'a> {
    line: usize,
    /// The row as it is in the file.
    raw: &'a str,
    cells: csv::StringRecord,
}

impl Dialect {
    fn rows(self, text: &str) -> impl Iterator<Item = Cells<'_>> {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(self.separator).quoting(self.quoting).has_headers(false).flexible(true);
        let mut reader = builder.from_reader(text.as_bytes());
        let (mut start, mut line) = (0, 1);
        let breaks = |text: &str| text.bytes().filter(|byte| b"\n\r".contains(byte)).count();
        let all = std::iter::from_fn(move || {
            let mut cells = csv::StringRecord::new();
            // Reading a string with rows of any length cannot fail.
            reader.read_record(&mut cells).ok().filter(|&found| found)?;
            let passed = &text[start..reader.position().byte() as usize];
            let raw = passed.trim_start_matches(['\n', '\r']);
            let own_line = line + passed.len() - raw.len();
            (start, line) = (start + passed.len(), line + breaks(passed));
            Some(Cells { line: own_line, raw: raw.trim_end_matches(['\n', '\r']), cells })
        });
        all.filter(|row| row.filled() > 0)
    }
}

impl Cells<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    /// The cells as the keys of a record.
    fn as_keys(&self) -> Row {
        let keys = self.cells.iter().map(|cell| cell.trim().trim_matches('"')).filter(|key| !key.is_empty());
        Row::new(keys.map(|key| (key.to_owned(), Value::Bool(true))))
    }

    /// Whether each quoted cell ends with its closing mark. `csv` reads on past a stray one, and so would drop
    /// it or join rows in silence.
    fn quotes_match(&self) -> bool {
        let mut rest = self.raw;
        for cell in &self.cells {
            let written =
                if rest.starts_with('"') { &format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell };
            let Some(after) = rest.strip_prefix(written) else { return false };
            rest = after.get(1..).unwrap_or_default();
        }
        true
    }
}

/// The first rows of `text` under each separator.
fn first_rows(text: &str) -> impl Iterator<Item = (Dialect, Vec<Cells<'_>>)> {
    let start = &text[..text.floor_char_boundary(BYTES_SEARCHED)];
    SEPARATORS.into_iter().map(move |(separator, _)| {
        let dialect = Dialect { separator, quoting: true };
        (dialect, dialect.rows(start).take(ROWS_SEARCHED).collect())
    })
}

/// Each separator under which a row names a record's keys, with that row. Only the widest such rows count.
fn headers<'a>(text: &'a str, options: &DataOptions) -> Vec<(Dialect, Cells<'a>)> {
    let mut found = Vec::new();
    for (dialect, rows) in first_rows(text) {
        let headers = rows.into_iter().filter(|row| Form::of(&row.as_keys(), options).is_some());
        found.extend(headers.min_by_key(|row| std::cmp::Reverse(row.filled())).map(|row| (dialect, row)));
    }
    let widest = found.iter().map(|(_, row)| row.filled()).max();
    found.retain(|(_, row)| Some(row.filled()) == widest);
    found
}

/// Whether `text` is a table and not prose. One whose columns have unknown names shows by its even rows: of
/// tabs, or with `any_separator` of commas and their like too.
pub(super) fn is_table(text: &str, any_separator: bool) -> bool {
    let is_name = |cell: &str| cell.len() <= 40 && !cell.ends_with(['.', '?', '!']) && !cell.starts_with(' ');
    let is_header = |row: &Cells| row.filled() > 1 && row.cells.iter().all(is_name);
    let is_even = |(dialect, rows): (Dialect, Vec<Cells>)| match &rows[..] {
        [first, _, ..] if any_separator || dialect.separator == b'\t' => {
            is_header(first) && rows.iter().take(5).all(|row| row.cells.len() == first.cells.len())
        }
        _ => false,
    };
    let is_known = |(_, row): &(Dialect, Cells)| is_header(row) || (any_separator && row.line == 1);
    headers(text, &DataOptions::default()).iter().any(is_known) || first_rows(text).any(is_even)
}

/// Gives the name of the format.
pub(super) fn read(text: &str, reader: &mut Reader) -> Result<String> {
    let mut failure = None;
    // A single column does not show its separator, so each is tried.
    for (dialect, header) in headers(text, reader.options) {
        let is_misquoted = |row: Cells| row.line > header.line && !row.quotes_match();
        let quoting =
            dialect.separator != b'\t' || header.filled() == 1 || !dialect.rows(text).any(is_misquoted);
        let dialect = Dialect { quoting, ..dialect };
        match read_rows(text, dialect, &header, reader) {
            Ok(()) => {
                let (_, name) =
                    SEPARATORS.iter().find(|entry| entry.0 == dialect.separator).expect("it is one");
                return Ok(format!(
                    "a table with {name} between its columns and its header on line {}",
                    header.line
                ));
            }
            Err(error) => _ = failure.get_or_insert(error),
        }
        reader.records.clear();
        reader.forms.clear();
    }
    Err(failure.unwrap_or_else(|| {
        let rows = first_rows(text).flat_map(|(_, rows)| rows);
        match rows.min_by_key(|row| (row.filled() < 2, row.line, std::cmp::Reverse(row.filled()))) {
            Some(row) => {
                reader.error(row.line, &format!("in the header, {}", no_form(&row.as_keys(), reader.options)))
            }
            None => reader.error(1, "there is no header"),
        }
    }))
}

fn read_rows(text: &str, dialect: Dialect, header: &Cells, reader: &mut Reader) -> Result<()> {
    let keys: Vec<_> = header.cells.iter().map(|key| key.trim().trim_matches('"')).collect();
    let columns = keys.iter().rposition(|key| !key.is_empty()).map_or(0, |last| last + 1);
    let repeats =
        |&(at, key): &(usize, &&str)| !key.is_empty() && keys[..at].iter().any(|other| same_key(other, key));
    if let Some((_, key)) = keys.iter().enumerate().take(1000).find(repeats) {
        return Err(reader.error(header.line, &format!("two columns are named {key:?}; rename one")));
    }
    // People type a space after each comma.
    let spaced = columns > 1 && header.cells.iter().take(columns).skip(1).all(|key| key.starts_with(' '));

    for row in dialect.rows(text).filter(|row| row.line > header.line) {
        // Files that were joined have their header again.
        if row.raw.trim_start_matches('\u{feff}') == header.raw {
            continue;
        }
        super::check_record_size(reader.name, row.line, row.raw.len())?;
        if dialect.quoting && !row.quotes_match() {
            let cause =
                "a quotation mark does not close its cell; quote the whole cell, and double the marks in it";
            return Err(reader.error(row.line, cause));
        }
        if row.cells.iter().skip(columns).any(|cell| !cell.trim().is_empty()) {
            let separator = char::from(dialect.separator);
            let cause = format!(
                "the row has more cells than the header's {columns}; quote those that hold {separator:?}"
            );
            return Err(reader.error(row.line, &cause));
        }
        let cells =
            keys.iter().zip(&row.cells).filter(|(key, cell)| !key.is_empty() && !cell.trim().is_empty());
        let entries =
            cells.map(|(key, cell)| ((*key).to_owned(), if spaced { unspaced(cell) } else { cell.into() }));
        reader.add(row.line, Row::new(entries))?;
    }
    Ok(())
}

/// A cell that follows a separator and a space. Its quotation marks came too late for `csv` to see them.
fn unspaced(cell: &str) -> Value {
    let Some(cell) = cell.strip_prefix(' ') else { return cell.into() };
    match cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => quoted.replace("\"\"", "\"").into(),
        None => cell.into(),
    }
}
