//! Writes the grammar of an answer, in llguidance's dialect of Lark.
//!
//! Its lexer never backtracks, so no literal here is the start of another that may come in the same place.

use serde_json::{Map, Value, json};

use crate::text::tools::{CallForm, GEMMA_QUOTE, is_free_string};
use crate::text::{Calls, Reasoning};

const MAX_SCHEMA_BYTES: usize = 256 << 10;
const MAX_SCHEMA_DEPTH: usize = 64;
const MAX_GRAMMAR_BYTES: usize = 2 << 20;
const ANY_TEXT: &str = "/(?s:.*)/";

/// What an answer has to be.
pub(crate) struct Shape<'a> {
    pub reasoning: Reasoning,
    /// What its content is, if it has no calls.
    pub schema: Option<&'a Value>,
    pub calls: Option<&'a Calls>,
    pub must_call: bool,
}

impl Shape<'_> {
    pub(super) fn to_lark(&self) -> Result<String, String> {
        let mut rules = Rules::default();
        let calls = self.calls.map(|calls| rules.calls(calls)).transpose()?;
        let opener = self.calls.and_then(|calls| calls.form.opener()).map(literal);
        let whole_calls =
            calls.as_ref().map(|calls| format!("{} {calls}", opener.as_deref().unwrap_or_default()));
        let is_free = self.schema.is_none() && !self.must_call;
        let body = match (self.schema, whole_calls) {
            (_, Some(calls)) if self.must_call => calls,
            (Some(schema), None) => rules.json(schema, true)?,
            (Some(schema), Some(calls)) => format!("{} | {calls}", rules.json(schema, true)?),
            (None, whole_calls) => match (opener, calls) {
                (Some(opener), Some(calls)) => format!("{ANY_TEXT} | {} {calls}", rules.until(&opener)),
                _ => format!(r"/[^{{\s](?s:.*)/ | {}", whole_calls.unwrap_or_default()),
            },
        };
        let thought = match self.reasoning {
            Reasoning::Begun(tags) => format!(r"{} /\s{{1,2}}/?", rules.until(&literal(tags.close))),
            // Free text takes in any reasoning.
            Reasoning::Possible(tags) if !is_free => {
                format!(r"({} {} /\s{{1,2}}/?)?", literal(tags.open), rules.until(&literal(tags.close)))
            }
            _ => String::new(),
        };
        Ok(format!("start: {thought} ({body})\n{}", rules.text))
    }
}

fn literal(text: &str) -> String {
    Value::from(text).to_string()
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn check_size(schema: &Value) -> Result<(), String> {
    if !schema.is_object() {
        return Err("one that is not a JSON object".into());
    }
    if schema.to_string().len() > MAX_SCHEMA_BYTES || depth(schema) > MAX_SCHEMA_DEPTH {
        return Err(format!("one of more than 256 KiB, or nested more than {MAX_SCHEMA_DEPTH} deep"));
    }
    Ok(())
}

/// The values of a schema that lists strings and asks for nothing else.
fn listed_strings(schema: &Value) -> Option<Vec<&str>> {
    let values =
        schema["enum"].as_array().filter(|_| schema["type"] == "string" && has_only(schema, &["enum"]))?;
    values.iter().map(Value::as_str).collect::<Option<Vec<_>>>().filter(|values| !values.is_empty())
}

/// Whether a schema has no keywords that limit a value, beyond its type and these.
fn has_only(schema: &Value, keywords: &[&str]) -> bool {
    const OTHERS: [&str; 8] =
        ["type", "title", "description", "default", "examples", "$schema", "$defs", "definitions"];
    let mut keys = schema.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    keys.all(|key| keywords.contains(&key) || OTHERS.contains(&key))
}

fn is_plain_object(schema: &Value) -> bool {
    schema["type"] == "object" && has_only(schema, &["properties", "required", "additionalProperties"])
}

/// Each method gives an expression, and adds the rules that it names.
#[derive(Default)]
struct Rules {
    text: String,
    count: usize,
}

/// The tool whose arguments are being written.
#[derive(Clone, Copy)]
struct Tool<'a> {
    form: CallForm,
    parameters: &'a Value,
    /// Otherwise, keywords that cannot be enforced are passed over.
    strict: bool,
}

impl Rules {
    fn add(&mut self, attributes: &str, body: &str) -> String {
        self.count += 1;
        self.text += &format!("r{}{attributes}: {body}\n", self.count);
        format!("r{}", self.count)
    }

    /// Any text, up to and with the first `end`.
    fn until(&mut self, end: &str) -> String {
        self.add("[lazy]", &format!("{ANY_TEXT} {end}"))
    }

    fn json(&mut self, schema: &Value, strict: bool) -> Result<String, String> {
        check_size(schema)?;
        if self.text.len() > MAX_GRAMMAR_BYTES {
            return Err("more than 2 MiB of them".into());
        }
        let mut schema = schema.clone();
        // With free white space, a small model may write nothing else.
        schema["x-guidance"] = json!({
            "whitespace_flexible": false, "item_separator": ", ?", "key_separator": ": ?", "lenient": !strict,
        });
        Ok(self.add("", &format!("%json {schema}")))
    }

    /// All calls of an answer, after the first opener.
    fn calls(&mut self, &Calls { form, ref tools, parallel }: &Calls) -> Result<String, String> {
        let choices = tools.iter().map(|tool| self.call(form, tool)).collect::<Result<Vec<_>, _>>()?;
        let call = self.add("", &choices.join(" | "));
        let [opener, closer] = [form.opener(), form.closer()].map(|tag| tag.map(literal).unwrap_or_default());
        let repeated = |item: &str, between: &str| match parallel {
            true => format!("{item} ({between} {item})*"),
            false => item.to_owned(),
        };
        Ok(match form {
            CallForm::Llama3 => call,
            CallForm::Hermes | CallForm::Xml => {
                repeated(&format!(r#""\n" {call} "\n" {closer}"#), &format!(r#""\n" {opener}"#))
            }
            CallForm::Gemma4 | CallForm::MistralArgs => repeated(&format!("{call} {closer}"), &opener),
            CallForm::MistralList | CallForm::Python | CallForm::Granite3 | CallForm::Phi4 => {
                format!(r#"/ ?\[/ {} "]" {closer}"#, repeated(&call, r#"", ""#))
            }
        })
    }

    fn call(&mut self, form: CallForm, function: &Value) -> Result<String, String> {
        let name = function["name"].as_str().unwrap_or_default();
        let mut parameters =
            function.get("parameters").filter(|given| !given.is_null()).cloned().unwrap_or(json!({}));
        check_size(&parameters)?;
        // A call has the arguments that its tool declares, unless that allows others.
        parameters["type"] = "object".into();
        if is_plain_object(&parameters) && parameters.get("additionalProperties").is_none() {
            parameters["additionalProperties"] = false.into();
        }
        let tool = Tool { form, parameters: &parameters, strict: function["strict"] == true };
        let has_own_notation = matches!(form, CallForm::Xml | CallForm::Python | CallForm::Gemma4);
        if has_own_notation && tool.strict && !is_plain_object(&parameters) {
            return Err(format!("parameters of {name} that are more than a list of properties"));
        }
        let arguments = match form {
            _ if !has_own_notation => self.json(&parameters, tool.strict)?,
            CallForm::Xml => self.members(tool, &parameters, "")?,
            CallForm::Python => self.members(tool, &parameters, r#"", ""#)?,
            _ => self.members(tool, &parameters, r#"",""#)?,
        };
        let (before, after) = match form {
            CallForm::Xml => (format!("<function={name}>\n"), "</function>"),
            CallForm::Python => (format!("{name}("), ")"),
            CallForm::Gemma4 => (format!("call:{name}{{"), "}"),
            CallForm::MistralArgs => return Ok(format!("{} {arguments}", literal(&format!("{name}[ARGS]")))),
            CallForm::Llama3 => (format!("{{\"name\": \"{name}\", \"parameters\": "), "}"),
            _ => (format!("{{\"name\": \"{name}\", \"arguments\": "), "}"),
        };
        Ok(format!("{} {arguments} {}", literal(&before), literal(after)))
    }

    /// The properties of an object in their order, of which those that are not required may be left out.
    fn members(&mut self, tool: Tool, object: &Value, between: &str) -> Result<String, String> {
        let required: Vec<_> =
            object["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let mut properties = object["properties"].as_object().cloned().unwrap_or_default();
        for &key in &required {
            properties.entry(key).or_insert(json!({}));
        }
        // Gemma has learnt them in the order of the alphabet.
        if tool.form == CallForm::Gemma4 {
            properties.sort_keys();
        }
        // What may come from some property on, as the first members and as later ones.
        let (mut first, mut later) = (literal(""), literal(""));
        for (key, schema) in properties.iter().rev() {
            let member = match tool.form {
                CallForm::Xml => {
                    format!("{} {}", literal(&format!("<parameter={key}>\n")), self.xml_value(tool, schema)?)
                }
                CallForm::Python => {
                    format!("{} {}", literal(&format!("{key}=")), self.json_value(tool, schema)?)
                }
                _ => format!("{} {}", literal(&format!("{key}:")), self.gemma_value(tool, schema)?),
            };
            let present = self.add("", &format!("{member} {later}"));
            (first, later) = match required.contains(&key.as_str()) {
                true => (present.clone(), format!("{between} {present}")),
                false => (
                    self.add("", &format!("{present} | {first}")),
                    self.add("", &format!("{between} {present} | {later}")),
                ),
            };
        }
        Ok(first)
    }

    /// One value, which may refer to the definitions of its tool.
    fn json_value(&mut self, tool: Tool, schema: &Value) -> Result<String, String> {
        let mut schema = if *schema == true { json!({}) } else { schema.clone() };
        if schema.is_object() && schema.to_string().contains("\"$ref\"") {
            for key in ["$defs", "definitions"].into_iter().filter(|&key| tool.parameters.get(key).is_some())
            {
                schema[key] = tool.parameters[key].clone();
            }
        }
        self.json(&schema, tool.strict)
    }

    /// A string that goes up to `end`, without any escapes, if the schema asks for no more than that.
    fn bare_string(&mut self, schema: &Value, end: &str) -> Option<String> {
        match listed_strings(schema) {
            Some(values) => {
                let values: Vec<_> = values.iter().map(|value| literal(&format!("{value}{end}"))).collect();
                Some(self.add("", &values.join(" | ")))
            }
            None => is_free_string(schema).then(|| self.until(&literal(end))),
        }
    }

    fn xml_value(&mut self, tool: Tool, schema: &Value) -> Result<String, String> {
        const END: &str = "\n</parameter>\n";
        match self.bare_string(schema, END) {
            Some(string) => Ok(string),
            None => Ok(format!("{} {}", self.json_value(tool, schema)?, literal(END))),
        }
    }

    /// What Gemma's notation cannot be held to is written as JSON, which is read too.
    fn gemma_value(&mut self, tool: Tool, schema: &Value) -> Result<String, String> {
        if let Some(string) = self.bare_string(schema, GEMMA_QUOTE) {
            return Ok(format!("{} {string}", literal(GEMMA_QUOTE)));
        }
        if schema["type"] == "array" && schema["items"].is_object() && has_only(schema, &["items"]) {
            let item = self.gemma_value(tool, &schema["items"])?;
            let item = self.add("", &item);
            return Ok(format!(r#""[" ({item} ("," {item})*)? "]""#));
        }
        if is_plain_object(schema) && schema["properties"].is_object() {
            return Ok(format!(r#""{{" {} "}}""#, self.members(tool, schema, r#"",""#)?));
        }
        self.json_value(tool, schema)
    }
}
