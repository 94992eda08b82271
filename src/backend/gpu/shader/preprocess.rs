//! Expands the directives of a shader file into plain WGSL.
//!
//! | directive | meaning |
//! |---|---|
//! | `#import file [name]` | pastes `lib/file.wgsl`, with `$` standing for `name` |
//! | `#if NAME` … `#else` … `#end` | keeps lines if a constant is not zero, or a slot is bound |
//! | `#unroll i COUNT` … `#end` | repeats a block with `i` a constant, which software adapters need |

use std::fmt::Write;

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
        let mut lines = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            let code = line.split_once("//").map_or(line, |(code, _)| code).trim();
            if !code.is_empty() {
                lines.push(Line { file, number, text: code });
            }
        }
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
                ["if", name] => {
                    let (then, otherwise) = take_block(line, &mut lines)?;
                    self.expand(if self.value(line, name)? != 0 { then } else { otherwise })?;
                }
                ["unroll", counter, count] => {
                    let (body, _) = take_block(line, &mut lines)?;
                    for i in 0..self.value(line, count)? {
                        _ = writeln!(self.wgsl, "{{ const {counter} = {i}u;");
                        self.expand(body)?;
                        self.wgsl += "}\n";
                    }
                }
                _ => return Err(line.error(format!("`{}` is not a directive here", line.text))),
            }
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
            (Some("#if" | "#unroll"), _) => depth += 1,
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
    fn blocks_nest_and_comments_go() {
        let text = "#unroll i 2\n#if ON\n  a // why\n#else\nb\n#end\n#end\n#if 0\nc\n#end";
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
