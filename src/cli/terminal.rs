//! Writes to the terminal. Results go to stdout, and everything else to stderr.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::Mutex;

use crate::Progress;
use crate::base::lock;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use unicode_width::UnicodeWidthStr;

use crate::cli::{Failure, Outcome};

/// Whether a terminal would act on `c`: a control character, or one that makes text run another way.
fn drives_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
}

/// `text` with such characters spelt out, so that a model or a file cannot drive the terminal.
pub fn escaped(text: &str, keep: &[char]) -> String {
    let spell = |c: char| {
        if drives_terminal(c) && !keep.contains(&c) { c.escape_default().to_string() } else { c.into() }
    };
    text.chars().map(spell).collect()
}

/// A path or a name, as it has to be typed after a flag.
pub fn argument(value: impl AsRef<std::path::Path>) -> String {
    let value = value.as_ref().to_string_lossy();
    let value = if value.starts_with('-') { format!("./{value}").into() } else { value };
    shell_escape::escape(value).into_owned()
}

/// Writes to stdout at once. A pipe or a file gets the text exactly.
pub fn print(text: &str) -> Outcome {
    let mut stdout = std::io::stdout().lock();
    let shown = if stdout.is_terminal() { &escaped(text, &['\n', '\t']) } else { text };
    stdout.write_all(shown.as_bytes()).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Failure::Closed,
        _ => Failure::Error(format!("stdout: {error}")),
    })
}

pub fn print_json(value: &impl serde::Serialize) -> Outcome {
    let json = serde_json::to_string(value).expect("reports have only strings as keys");
    // Such characters occur only in strings, where JSON has its own way to spell them.
    let mut safe = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        if drives_terminal(c) { safe += &format!("\\u{:04x}", u32::from(c)) } else { safe.push(c) }
    }
    print(&(safe + "\n"))
}

/// Prints rows under a header, with the first `left` columns aligned left and the rest right.
pub fn print_table(header: &[&str], left: usize, rows: impl IntoIterator<Item = Vec<String>>) -> Outcome {
    let header = header.iter().map(|&name| name.to_owned()).collect();
    let escape = |row: Vec<String>| row.iter().map(|cell| escaped(cell, &[])).collect();
    let rows: Vec<Vec<String>> = std::iter::once(header).chain(rows.into_iter().map(escape)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0).min(120);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    for row in &rows {
        let mut cells = Vec::new();
        for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            cells.push(if column < left { format!("{cell}{padding}") } else { format!("{padding}{cell}") });
        }
        print(&format!("{}\n", cells.join("  ").trim_end()))?;
    }
    Ok(())
}

/// One line on stderr.
pub fn tell(label: &str, message: &str) {
    _ = writeln!(std::io::stderr(), "{label}: {}", escaped(message, &[]));
}

/// A bar on stderr that goes away when it is dropped.
pub fn bar(template: &str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Shows downloads and loading as one bar at a time. Without a terminal, it names each download once.
pub fn progress_bars() -> impl Fn(Progress<'_>) + Send + Sync {
    let current: Mutex<Option<ProgressBar>> = Mutex::new(None);
    move |progress| {
        let (label, done, total) = match progress {
            Progress::Download { file, done, total, .. } => {
                (format!("downloading {}", escaped(file, &[])), done, total)
            }
            Progress::Load { done, total, .. } => ("loading".to_owned(), done, total),
            Progress::Note { message, .. } => return tell("note", message),
        };
        let mut current = lock(&current);
        current.take_if(|bar| bar.message() != label);
        let bar = current.get_or_insert_with(|| {
            if !std::io::stderr().is_terminal() && matches!(progress, Progress::Download { .. }) {
                tell("note", &format!("{label} ({})", indicatif::DecimalBytes(total)));
            }
            let template =
                "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes} {decimal_bytes_per_sec} {eta}";
            bar(template, total).with_message(label)
        });
        bar.set_position(done);
    }
}
