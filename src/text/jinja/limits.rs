//! Keeps a template within the stack.
//!
//! minijinja's fuel bounds a template's time and memory, but it parses, prints and frees nested things by
//! recursion. So the source is held to limits, and every value that it assigns passes a check.

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Tuple, ValueKind};
use minijinja::{Error, State, Value};

use super::invalid;

/// The longest published templates have about 20 KB.
const MAX_BYTES: usize = 256 << 10;
/// Names, literals and operators in one tag.
const MAX_TAG_TOKENS: usize = 500;
/// Brackets within a tag, blocks within blocks, and lists or maps within a value.
const MAX_DEPTH: usize = 32;
/// Each `elif` nests in the one before.
const MAX_ELIFS: usize = 200;

/// The name of the filter that [`assignable`] is.
pub(super) const CHECK: &str = "assignable";

/// Checks `source`, and gives it with [`CHECK`] around what each `set` assigns.
pub(super) fn guard(source: &str, syntax: SyntaxConfig) -> Result<String, Error> {
    if source.len() > MAX_BYTES {
        return Err(invalid(format!("it is past the limit of {} KiB", MAX_BYTES >> 10)));
    }
    let mut guarded = String::new();
    let mut copied = 0;
    let mut nesting = Nesting::default();
    let mut tag = Vec::new();
    for token in tokenize(source, false, syntax) {
        let (token, span) = token?;
        match token {
            Token::TemplateData(_) => {}
            Token::VariableEnd | Token::BlockEnd => {
                nesting.enter(&tag)?;
                if let Some(Assignment { value, to_attribute }) = assignment(&tag) {
                    guarded += &source[copied..value.start];
                    guarded += &format!("({})|{CHECK}({to_attribute})", &source[value.clone()]);
                    copied = value.end;
                }
                tag.clear();
            }
            token => tag.push((token, span.start_offset as usize..span.end_offset as usize)),
        }
        if tag.len() > MAX_TAG_TOKENS {
            return Err(invalid(format!("a tag has more than {MAX_TAG_TOKENS} names and operators")));
        }
    }
    // The parser goes into a tag that is never closed, too.
    nesting.enter(&tag)?;
    Ok(guarded + &source[copied..])
}

/// A tag's tokens from its opening one on, each with its place in the source.
type Tag<'a> = [(Token<'a>, std::ops::Range<usize>)];

/// How a token changes the depth of brackets.
fn bracket(token: &Token) -> isize {
    match token {
        Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => 1,
        Token::ParenClose | Token::BracketClose | Token::BraceClose => -1,
        _ => 0,
    }
}

#[derive(Default)]
struct Nesting {
    blocks: usize,
    elifs: usize,
}

impl Nesting {
    fn enter(&mut self, tag: &Tag) -> Result<(), Error> {
        if let [(Token::BlockStart, _), (Token::Ident(name), _), ..] = tag {
            match *name {
                "elif" => self.elifs += 1,
                "else" | "break" | "continue" | "do" => {}
                "set" if assignment(tag).is_some() => {}
                name if name.starts_with("end") => self.blocks = self.blocks.saturating_sub(1),
                _ => self.blocks += 1,
            }
        }
        let (mut depth, mut deepest) = (0, 0);
        for (token, _) in tag {
            depth += bracket(token);
            deepest = deepest.max(depth);
        }
        if self.blocks.max(deepest as usize) > MAX_DEPTH {
            return Err(invalid(format!("it nests more than {MAX_DEPTH} blocks or brackets")));
        }
        if self.elifs > MAX_ELIFS {
            return Err(invalid(format!("it has more than {MAX_ELIFS} elif tags")));
        }
        Ok(())
    }
}

struct Assignment {
    /// Where the expression is in the source.
    value: std::ops::Range<usize>,
    /// Whether it goes into a namespace.
    to_attribute: bool,
}

fn assignment(tag: &Tag) -> Option<Assignment> {
    let [(Token::BlockStart, _), (Token::Ident("set"), _), rest @ ..] = tag else { return None };
    let mut depth = 0;
    let equals = rest.iter().position(|(token, _)| {
        depth += bracket(token);
        depth == 0 && matches!(token, Token::Assign)
    })?;
    let target = &rest[..equals];
    let value = &rest[equals + 1..];
    Some(Assignment {
        value: value.first()?.1.start..value.last()?.1.end,
        to_attribute: target.iter().any(|(token, _)| matches!(token, Token::Dot)),
    })
}

/// A copy of `value` in plain lists and maps of bounded depth. A namespace can change, so none may go into
/// another value: it could come to hold itself.
pub(super) fn assignable(state: &State, value: Value, to_attribute: bool) -> Result<Value, Error> {
    if !to_attribute && is_live(&value) {
        // Only what it holds is checked, as it has to stay the same object.
        if is_namespace(&value) {
            copy_entries(state, &value, 0)?;
        }
        return Ok(value);
    }
    copy(state, value, 0)
}

fn is_namespace(value: &Value) -> bool {
    value.as_object().is_some_and(|object| object.type_name().ends_with("::Namespace"))
}

/// Whether `value` is a namespace, a macro or a loop.
fn is_live(value: &Value) -> bool {
    let is_of_engine =
        value.as_object().is_some_and(|object| object.type_name().starts_with("minijinja::vm::"));
    is_of_engine || is_namespace(value)
}

fn copy(state: &State, value: Value, depth: usize) -> Result<Value, Error> {
    state.consume_fuel(1)?;
    if is_live(&value) {
        return Err(invalid("it stores a namespace, a macro or a loop in another value"));
    }
    if depth > MAX_DEPTH {
        return Err(invalid(format!("it nests a value more than {MAX_DEPTH} deep")));
    }
    match value.kind() {
        ValueKind::Map => copy_entries(state, &value, depth),
        ValueKind::Seq | ValueKind::Iterable => {
            let items = value.try_iter()?.map(|item| copy(state, item, depth + 1));
            let items = items.collect::<Result<Vec<_>, _>>()?;
            Ok(if value.is_tuple() { Tuple::from(items).into() } else { items.into() })
        }
        _ => Ok(value),
    }
}

fn copy_entries(state: &State, map: &Value, depth: usize) -> Result<Value, Error> {
    let mut entries = Vec::new();
    for key in map.try_iter()? {
        let item = copy(state, map.get_item(&key)?, depth + 1)?;
        entries.push((copy(state, key, depth + 1)?, item));
    }
    Ok(Value::from_pairs(entries))
}
