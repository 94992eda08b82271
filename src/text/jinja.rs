//! The dialect of Jinja in which transformers renders chat templates.

mod limits;

use std::fmt::Write;

use chrono::{DateTime, FixedOffset};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::controls::MARK;

const NAME: &str = "template";

/// A compiled template.
pub(super) struct Template(Environment<'static>);

impl Template {
    pub fn new(source: &str) -> Result<Self, Error> {
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
        let source = without_generation_tags(&source.replace("\r\n", "\n"));
        let source = limits::guard(&source, syntax.clone())?;
        let mut jinja = Environment::new();
        jinja.set_syntax(syntax);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| Err::<Value, _>(invalid(message)));
        jinja.add_filter(limits::CHECK, limits::assignable);
        jinja.add_filter("tojson", tojson);
        // In Python, None cannot be iterated, and whatever has a length and items is a sequence.
        jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        jinja.add_test("sequence", |value: &Value| {
            matches!(value.kind(), ValueKind::Seq | ValueKind::String | ValueKind::Map | ValueKind::Undefined)
        });
        jinja.add_template_owned(NAME, source)?;
        Ok(Self(jinja))
    }

    /// Gives up after `fuel` steps, where making 64 bytes is a step too.
    pub fn render(&self, context: Value, fuel: u64, now: DateTime<FixedOffset>) -> Result<String, Error> {
        let mut jinja = self.0.clone();
        jinja.set_fuel(Some(fuel));
        jinja.add_function("strftime_now", move |format: &str| strftime(now, format));
        jinja.get_template(NAME)?.render(context)
    }
}

/// A JSON value, as a template sees it.
pub(super) fn from_json(json: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => ().into(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => match number.as_i128() {
            Some(whole) => whole.into(),
            None => number.as_f64().into(),
        },
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(from_json).collect(),
        Json::Object(map) => Value::from_pairs(map.iter().map(|(key, item)| (key.as_str(), from_json(item)))),
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// `{% generation %}` only marks the assistant's text for training. A bare `with` block has the same scope
/// and treats whitespace alike.
fn without_generation_tags(source: &str) -> String {
    let rename = |piece: &str| {
        let tag = piece.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        match tag {
            Some("generation" | "endgeneration") => piece.replacen("generation", "with", 1),
            _ => piece.into(),
        }
    };
    source.split_inclusive("{%").map(rename).collect()
}

fn strftime(now: DateTime<FixedOffset>, format: &str) -> Result<String, Error> {
    let mut text = String::new();
    write!(text, "{}", now.format(format)).map_err(|_| invalid(format!("invalid date format {format:?}")))?;
    Ok(text)
}

/// Python's `json.dumps`. Jinja's own filter would escape `<`, `>`, `&` and `'`.
fn tojson(state: &State, value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<u8>>("indent")?;
    let (comma, colon) = match options.get::<Option<Vec<String>>>("separators")?.as_deref() {
        Some([comma, colon]) => (comma.clone(), colon.clone()),
        Some(_) => return Err(invalid("tojson takes two separators")),
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let flag = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let style = Json { indent, comma, colon, sort_keys: flag("sort_keys")?, ascii: flag("ensure_ascii")? };
    options.assert_all_used()?;
    style.dump(state, value, 0)
}

struct Json {
    indent: Option<u8>,
    comma: String,
    colon: String,
    sort_keys: bool,
    ascii: bool,
}

impl Json {
    fn dump(&self, state: &State, value: &Value, depth: usize) -> Result<String, Error> {
        // A list can hold one long string many times over, so the text is paid for before it is made.
        let own = value.as_str().map_or(0, str::len) + self.comma.len() + self.colon.len();
        state.consume_fuel(1 + (own + depth * usize::from(self.indent.unwrap_or(0))) as u64 / 64)?;
        if depth > 64 {
            return Err(invalid("tojson got a value that is nested too deeply"));
        }
        let (open, items, close) = match value.kind() {
            ValueKind::None => return Ok("null".into()),
            ValueKind::Bool => return Ok(value.is_true().to_string()),
            ValueKind::Number => return Ok(value.to_string()),
            ValueKind::String => return Ok(self.string(value)),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter()?.map(|item| self.dump(state, &item, depth + 1));
                ('[', items.collect::<Result<Vec<_>, _>>()?, ']')
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                let field = |key| {
                    Ok(self.string(key)
                        + &self.colon
                        + &self.dump(state, &value.get_item(key)?, depth + 1)?)
                };
                ('{', keys.iter().map(field).collect::<Result<_, Error>>()?, '}')
            }
            kind => return Err(invalid(format!("tojson got a value that is {kind}"))),
        };
        let line = |depth: usize| match self.indent {
            Some(indent) if !items.is_empty() => format!("\n{}", " ".repeat(depth * usize::from(indent))),
            _ => String::new(),
        };
        let inner = line(depth + 1);
        let outer = line(depth);
        Ok(format!("{open}{inner}{}{outer}{close}", items.join(&format!("{}{inner}", self.comma))))
    }

    fn string(&self, value: &Value) -> String {
        let json = serde_json::Value::String(value.to_string()).to_string();
        if !self.ascii {
            return json;
        }
        let escape = |unit: u16| match unit {
            ..0x7F => char::from(unit as u8).to_string(),
            _ if unit == MARK as u16 => MARK.to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        json.encode_utf16().map(escape).collect()
    }
}
