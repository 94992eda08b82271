//! Expands the directives of a shader file into plain WGSL.
//!
//! | directive | meaning |
//! |---|---|
//! | `#import file [names]` | pastes `lib/file.wgsl`, with `$` standing for one name, or `$1` and `$2` for two |
//! | `#if NAME` … `#else` … `#end` | keeps lines if a constant is not zero, or a slot is bound |
//! | `#unroll i COUNT` … `#end` | repeats a block with `i` a constant, which software adapters need |
//! | `#repeat i COUNT` … `#end` | the same for a small count, and otherwise a loop round a few copies |

use std::fmt::Write;

/// A software adapter compiles many more copies than this for minutes. A longer `#repeat` becomes a loop round a few
/// copies, in which the counter is no constant.
const MAX_UNROLLED: u32 = 32;
const LOOPED_COPIES: u32 = 8;

/// What is wrong with a shader, and where.
#[derive(Debug, thiserror::Error)]
#[error("{file}.wgsl, line {line}: {cause}")]
pub(crate) struct Malformed {
    file: String,
    line: usize,
    cause: String,
}

#[derive(Clone, Copy)]
struct Line<'a> {
    file: &'a str,
    number: usize,
    text: &'a str,
}

impl Line<'_> {
    fn error(&self, cause: impl Into<String>) -> Malformed {
        Malformed { file: self.file.to_owned(), line: self.number, cause: cause.into() }
    }
}

/// The WGSL so far, and the values that `#if` and `#unroll` may name.
#[derive(Default)]
pub(super) struct Preprocessor {
    pub wgsl: String,
    values: Vec<(String, u32)>,
}

impl Preprocessor {
    /// Gives directives a value.
    pub fn set(&mut self, name: &str, value: impl Into<u32>) {
        self.values.push((name.to_owned(), value.into()));
    }

    /// Gives both directives and code a constant.
    pub fn define(&mut self, name: &str, value: u32) {
        _ = writeln!(self.wgsl, "const {name} = {value}u;");
        self.set(name, value);
    }

    /// Expands `text`, once each of `replacements` has been made in turn.
    pub fn paste(&mut self, file: &str, text: &str, replacements: &[(&str, &str)]) -> Result<(), Malformed> {
        let mut text = text.to_owned();
        for (from, to) in replacements {
            text = text.replace(from, to);
        }
        let lines = (1..).zip(text.lines()).map(|(number, text)| Line { file, number, text });
        let lines: Vec<_> = lines.filter(|line| !line.text.is_empty()).collect();
        self.expand(&lines)
    }

    fn expand(&mut self, mut lines: &[Line]) -> Result<(), Malformed> {
        while let Some((line, rest)) = lines.split_first() {
            lines = rest;
            let Some(directive) = line.text.strip_prefix('#') else {
                _ = writeln!(self.wgsl, "{}", line.text);
                continue;
            };
            match directive.split_whitespace().collect::<Vec<_>>()[..] {
                ["import", file] => self.import(line, file, &[])?,
                ["import", file, name] => self.import(line, file, &[("$", name)])?,
                ["import", file, first, second] => {
                    self.import(line, file, &[("$1", first), ("$2", second)])?
                }
                ["if", name] => {
                    let (then, otherwise) = take_block(line, &mut lines)?;
                    self.expand(if self.value(line, name)? != 0 { then } else { otherwise })?;
                }
                [kind @ ("unroll" | "repeat"), counter, count] => {
                    let (body, _) = take_block(line, &mut lines)?;
                    let count = self.value(line, count)?;
                    let loops = kind == "repeat" && count > MAX_UNROLLED;
                    self.unroll(counter, count, loops, body)?;
                }
                _ => return Err(line.error(format!("`{}` is not a directive here", line.text))),
            }
        }
        Ok(())
    }

    fn unroll(&mut self, counter: &str, count: u32, loops: bool, body: &[Line]) -> Result<(), Malformed> {
        let looped = if loops { count / LOOPED_COPIES * LOOPED_COPIES } else { 0 };
        if looped > 0 {
            _ = writeln!(
                self.wgsl,
                "for (var unrolled = 0u; unrolled < {looped}u; unrolled += {LOOPED_COPIES}u) {{"
            );
            for i in 0..LOOPED_COPIES {
                _ = writeln!(self.wgsl, "{{ let {counter} = unrolled + {i}u;");
                self.expand(body)?;
                self.wgsl += "}\n";
            }
            self.wgsl += "}\n";
        }
        for i in looped..count {
            _ = writeln!(self.wgsl, "{{ const {counter} = {i}u;");
            self.expand(body)?;
            self.wgsl += "}\n";
        }
        Ok(())
    }

    fn import(&mut self, line: &Line, file: &str, replacements: &[(&str, &str)]) -> Result<(), Malformed> {
        let text =
            super::files::library(file).ok_or_else(|| line.error(format!("there is no lib/{file}")))?;
        self.paste(&format!("lib/{file}"), text, replacements)
    }

    fn value(&self, line: &Line, name: &str) -> Result<u32, Malformed> {
        match self.values.iter().rfind(|(known, _)| known == name) {
            Some(&(_, value)) => Ok(value),
            None => name.parse().map_err(|_| line.error(format!("nothing is called {name}"))),
        }
    }
}

type Block<'a, 'b> = &'a [Line<'b>];

/// Takes the lines up to the `#end` that matches `opening`, and gives those before and after its `#else`.
fn take_block<'a, 'b>(
    opening: &Line,
    lines: &mut Block<'a, 'b>,
) -> Result<(Block<'a, 'b>, Block<'a, 'b>), Malformed> {
    let all = *lines;
    let mut depth = 0;
    let mut middle = None;
    for (i, line) in all.iter().enumerate() {
        match (line.text.split_whitespace().next(), depth) {
            (Some("#if" | "#unroll" | "#repeat"), _) => depth += 1,
            (Some("#else"), 0) => middle = Some(i),
            (Some("#end"), 0) => {
                *lines = &all[i + 1..];
                return Ok(match middle {
                    Some(middle) => (&all[..middle], &all[middle + 1..i]),
                    None => (&all[..i], &[]),
                });
            }
            (Some("#end"), _) => depth -= 1,
            _ => {}
        }
    }
    Err(opening.error("this block has no #end"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> Result<String, String> {
        let mut preprocessor = Preprocessor::default();
        preprocessor.set("ON", true);
        preprocessor.paste("sample", text, &[]).map_err(|error| error.to_string())?;
        Ok(preprocessor.wgsl)
    }

    #[test]
    fn blocks_nest() {
        let text = "#unroll i 2\n#if ON\na\n#else\nb\n#end\n#end\n#if 0\nc\n#end";
        assert_eq!(expand(text).unwrap(), "{ const i = 0u;\na\n}\n{ const i = 1u;\na\n}\n");
    }

    #[test]
    fn an_error_names_its_line() {
        for (text, error) in [
            ("// first\n\n#if OFF\n#end", "sample.wgsl, line 3: nothing is called OFF"),
            ("a\n#if ON\nb", "sample.wgsl, line 2: this block has no #end"),
            ("#import nothing", "sample.wgsl, line 1: there is no lib/nothing"),
            ("a\n#end", "sample.wgsl, line 2: `#end` is not a directive here"),
        ] {
            assert_eq!(expand(text).unwrap_err(), error);
        }
    }
}
