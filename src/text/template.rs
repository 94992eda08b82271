//! A model's chat template, which turns messages into the prompt it was trained on.

use std::collections::BTreeMap;

use chrono::{DateTime, FixedOffset};
use minijinja::value::merge_maps;
use minijinja::{ErrorKind, Value, context};

use super::Message;
use super::controls::MARK;
use super::files::TemplateSource;
use super::jinja::{Template, from_json};
use crate::base::{Error, Result};

/// Steps that a template may take, besides those for what it is given. Real ones take a few hundred a message.
const FUEL: u64 = 1_000_000;
const FUEL_PER_MESSAGE: u64 = 5000;
const FUEL_PER_BYTE: u64 = 8;
/// The bytes that it may write, besides those for what it is given.
const OUTPUT: u64 = 1 << 20;
const OUTPUT_PER_MESSAGE: u64 = 1024;
const OUTPUT_PER_BYTE: u64 = 4;

/// A model with a missing or broken template still takes raw prompts, so its faults wait until it is used.
pub(super) struct ChatTemplate {
    /// The file that holds the template, or that should.
    pub file: String,
    /// Empty if there is none.
    pub source: String,
    default: Option<Result<Template, minijinja::Error>>,
    tool_use: Option<Result<Template, minijinja::Error>>,
    /// Variables such as `bos_token`.
    special_tokens: Value,
}

/// What a template is asked to write.
#[derive(Clone, Copy)]
pub(crate) struct Conversation<'a> {
    pub messages: &'a [Message],
    /// The descriptions of the tools that the assistant may call.
    pub tools: Option<&'a serde_json::Value>,
    /// Whether the start of the assistant's next turn follows.
    pub asks: bool,
}

impl ChatTemplate {
    pub fn new(source: TemplateSource, special_tokens: BTreeMap<String, String>) -> Self {
        Self {
            file: source.file,
            default: source.default.as_deref().map(Template::new),
            tool_use: source.tool_use.as_deref().map(Template::new),
            special_tokens: special_tokens.into(),
            source: source.default.unwrap_or_default(),
        }
    }

    pub fn exists(&self) -> bool {
        self.default.is_some()
    }

    pub fn render(&self, conversation: Conversation, now: DateTime<FixedOffset>) -> Result<String> {
        self.render_with(conversation, &serde_json::json!({}), now)
    }

    /// `variables` is an object.
    pub fn render_with(
        &self,
        conversation: Conversation,
        variables: &serde_json::Value,
        now: DateTime<FixedOffset>,
    ) -> Result<String> {
        let Conversation { messages, tools, asks } = conversation;
        let Some(template) = self.tool_use.as_ref().filter(|_| tools.is_some()).or(self.default.as_ref())
        else {
            return Err(Error::unsupported(&self.file, "the model has no chat template; use a raw prompt"));
        };
        let template = template.as_ref().map_err(|error| self.failure(error))?;
        if messages.is_empty() {
            return Err(Error::argument("chat", "at least one message", "none"));
        }
        let context = context! {
            messages => messages.iter().map(variable).collect::<Value>(),
            add_generation_prompt => asks,
            tools => tools.map(from_json),
            documents => from_json(&variables["documents"]),
            ..merge_maps([self.special_tokens.clone(), from_json(variables)])
        };
        let count = messages.len() as u64;
        let json =
            messages.iter().flat_map(|message| message.fields.values()).chain(tools).chain([variables]);
        let bytes = messages.iter().map(|message| message.role.len() + message.content.len());
        let bytes = bytes.chain(json.map(|value| value.to_string().len())).sum::<usize>() as u64;

        let fuel = FUEL + FUEL_PER_MESSAGE * count + FUEL_PER_BYTE * bytes;
        let text = template.render(context, fuel, now).map_err(|error| self.failure(&error))?;
        let most = OUTPUT + OUTPUT_PER_MESSAGE * count + OUTPUT_PER_BYTE * bytes;
        if text.len() as u64 > most {
            let cause = format!("the chat template writes {} bytes, past its limit of {most}", text.len());
            return Err(Error::format(&self.file, cause));
        }
        Ok(text)
    }

    fn failure(&self, error: &minijinja::Error) -> Error {
        let cause = match (error.kind(), error.detail()) {
            (ErrorKind::OutOfFuel, _) => "it runs for too long, or makes too much text".into(),
            (_, Some(detail)) => detail.chars().filter(|&c| c != MARK).take(500).collect(),
            (kind, None) => kind.to_string(),
        };
        let line = error.line().map(|line| format!(" at its line {line}")).unwrap_or_default();
        Error::format(&self.file, format!("the chat template failed{line}: {}", cause.replace('\n', " ")))
    }
}

fn variable(message: &Message) -> Value {
    let own = [("role", Value::from(&message.role)), ("content", Value::from(&message.content))];
    let fields = message.fields.iter().map(|(key, value)| (key.as_str(), from_json(value)));
    Value::from_pairs(own.into_iter().chain(fields))
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use super::*;
    use crate::text::fixtures;

    fn render(source: &str, messages: &[Message]) -> Result<String> {
        let source = TemplateSource { file: "template".into(), default: Some(source.into()), tool_use: None };
        let template = ChatTemplate::new(source, [("bos_token".into(), "<s>".into())].into());
        template.render(Conversation { messages, tools: None, asks: true }, chrono::Local::now().into())
    }

    #[test]
    fn renders_as_transformers_does() {
        let (messages, cases): (Vec<Message>, Vec<(String, String)>) = fixtures::json("templates.json");
        for (source, expected) in cases {
            assert_eq!(render(&source, &messages).unwrap(), expected, "{source}");
        }
    }

    #[test]
    fn knows_the_date() {
        let date = render("{{ strftime_now('%d %b %Y') }}", &[Message::user("")]).unwrap();
        assert!(chrono::NaiveDate::parse_from_str(&date, "%d %b %Y").is_ok(), "{date}");
    }

    #[test]
    fn a_long_conversation_is_not_taken_for_a_runaway() {
        let messages = vec![Message::user("word ".repeat(1000)); 5000];
        let prompt =
            render("{% for m in messages %}{{ '<' + m.content | trim + '>' }}{% endfor %}", &messages);
        assert_eq!(prompt.unwrap().len(), 5001 * 5000);
    }

    #[test]
    fn what_is_just_within_the_limits_fits_the_stack() {
        let lazy =
            "{% set n=namespace(s=[1]) %}{% for _ in range(20000) %}{% set n.s=n.s|reverse %}{% endfor %}";
        let chain = format!("{}{{{{ {}1{} }}}}", "{% elif a %}".repeat(200), "(".repeat(32), ")".repeat(32));
        for (source, expected) in [
            (format!("{{{{ {} 1 }}}}", "not ".repeat(498)), "True"),
            (format!("{{{{ 'a'{} }}}}", "|trim".repeat(249)), "a"),
            (format!("{}{chain}{}", "{% if not a %}".repeat(32), "{% endif %}".repeat(32)), ""),
            (format!("{lazy}{{{{ n.s }}}}"), "[1]"),
        ] {
            assert_eq!(render(&source, &[Message::user("")]).unwrap(), expected);
        }
    }

    #[test]
    fn a_template_that_fails_is_an_error_of_one_line() {
        for (source, cause) in [
            ("\n{{ raise_exception('Roles must\nalternate') }}", "line 2: Roles must alternate"),
            ("{% for m in messages %}", "unexpected end"),
            ("{{ strftime_now('%Q') }}", "invalid date format"),
            ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "too long"),
            (
                "{% set n = namespace(s='ab') %}{% for _ in range(30) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
                "",
            ),
            ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
            ("{% set n=namespace() %}{% set n.s=n %}{{ n }}", "stores a namespace"),
            ("{% set n=namespace() %}{% set a, n.s = 1, [{'n': n}] %}{{ n }}", "stores a namespace"),
            ("{% set n=namespace() %}{% for _ in [n, n] %}{% set n.s=loop %}{% endfor %}", "or a loop"),
            (
                "{% set n=namespace(s=1) %}{% for _ in range(99999) %}{% set n.s=[n.s] %}{% endfor %}",
                "32 deep",
            ),
            (&"{% set a=[a] %}".repeat(15_000), "32 deep"),
            (&"{% set a=namespace(a=a) %}".repeat(9000), "stores a namespace"),
            (&format!("{{{{ {} 1 }}}}", "not ".repeat(50_000)), "more than 500 names"),
            (&format!("{{{{ 'a'{} }}}}", "|trim".repeat(50_000)), "more than 500 names"),
            (&format!("{{{{ {}", "(".repeat(140)), "more than 32 blocks or brackets"),
            (&"{% if a %}".repeat(140), "more than 32 blocks"),
            (&format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(20_000)), "200 elif"),
            (&"a".repeat(300_000), "256 KiB"),
            ("{{ 'a '*20000000 }}", "too much text"),
            ("{{ 'a '*2000000 }}", "past its limit"),
            ("{{ (['a'*1000000]*100000)|tojson }}", "too much text"),
        ] {
            let error = render(source, &[Message::user("")]).expect_err(cause).to_string();
            assert!(
                error.starts_with("template: ") && error.contains(cause) && !error.contains('\n'),
                "{error}"
            );
        }
    }
}
