//! The structure of an answer: its reasoning, the tools that it may call, and the schema that it has to fit.

use serde_json::{Map, Value};

use super::{GenerateOptions, Settings, ToolChoice};
use crate::base::{Error, Result};
use crate::models::Model;
use crate::text::{Calls, Constraint, Dialect, Reasoning, Shape, Splitter};

const OP: &str = "generate";
const MAX_TOOLS: usize = 512;

impl GenerateOptions {
    /// Whether any option needs the chat template.
    pub(super) fn needs_template(&self) -> bool {
        self.system.is_some()
            || self.think.is_some()
            || self.continue_final_message
            || !self.template_vars.is_empty()
            || !self.tools.is_empty()
    }

    /// The functions of the tools that the model is told of.
    pub(super) fn functions(&self) -> Result<Vec<Value>> {
        if self.tools.len() > MAX_TOOLS {
            return Err(Error::argument(OP, format!("at most {MAX_TOOLS} tools"), self.tools.len()));
        }
        let mut functions: Vec<Value> = Vec::new();
        for tool in &self.tools {
            if let Some(kind) = tool["type"].as_str().filter(|&kind| kind != "function") {
                return Err(Error::argument(OP, "tools of type function", format!("one of type {kind:.40}")));
            }
            let mut function = tool.get("function").unwrap_or(tool).clone();
            let name = function["name"].as_str().unwrap_or_default();
            let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
            if !is_plain
                || !(1..=128).contains(&name.len())
                || functions.iter().any(|other| other["name"] == name)
            {
                let expected =
                    "a name of its own for each tool, of up to 128 letters, digits, '_', '-' and '.'";
                return Err(Error::argument(OP, expected, format!("{:?}", format!("{name:.130}"))));
            }
            if let Value::Object(keys) = &mut function {
                keys.retain(|key, value| key != "type" && !value.is_null());
            }
            functions.push(function);
        }
        match &self.tool_choice {
            ToolChoice::None => functions.clear(),
            ToolChoice::Required if functions.is_empty() => {
                return Err(Error::argument(OP, "tools, as a call is required", "none"));
            }
            ToolChoice::Tool(name) if functions.iter().all(|function| function["name"] != **name) => {
                return Err(Error::argument(OP, "one of the tools as the choice", format!("{name:.130}")));
            }
            _ => {}
        }
        Ok(functions)
    }

    /// What the template is given beside the conversation.
    pub(super) fn variables(&self, dialect: Dialect) -> Result<Map<String, Value>> {
        let is_ours = |key: &&String| {
            ["messages", "tools", "add_generation_prompt"].contains(&key.as_str()) || key.ends_with("_token")
        };
        if let Some(key) = self.template_vars.keys().find(is_ours) {
            return Err(Error::argument(
                OP,
                "template variables that are not set already",
                format!("{key:.40}"),
            ));
        }
        if self.think == Some(true) && !dialect.reasons() {
            return Err(Error::argument(
                OP,
                "a model that reasons, for `think`",
                "one whose chat template has no reasoning",
            ));
        }
        let mut variables = self.template_vars.clone();
        // An answer that has begun is past its reasoning.
        let think = self.think.or(self.continue_final_message.then_some(false));
        variables.extend(dialect.switch.zip(think).map(|(switch, think)| (switch.to_owned(), think.into())));
        Ok(variables)
    }
}

impl Model {
    /// Whether its chat template has a place for reasoning.
    pub fn reasons(&self) -> bool {
        self.tokenizer().is_ok_and(|tokenizer| tokenizer.dialect().reasons())
    }
}

impl Settings {
    /// These settings, for the answer to a prompt that leaves its reasoning so. `None` stands for no chat template.
    pub(super) fn structured(
        mut self,
        model: &Model,
        options: &GenerateOptions,
        chat: Option<Reasoning>,
    ) -> Result<Self> {
        let mut tools = options.functions()?;
        let mut parallel = options.parallel_tool_calls;
        if let ToolChoice::Tool(name) = &options.tool_choice {
            tools.retain(|function| function["name"] == **name);
            parallel = false;
        }
        let must_call = matches!(options.tool_choice, ToolChoice::Required | ToolChoice::Tool(_));
        let is_strict = tools.iter().any(|function| function["strict"] == true);
        let calls = match tools.is_empty() {
            true => None,
            false => {
                Some(Calls { form: model.tokenizer()?.dialect().call_form(), tools: tools.into(), parallel })
            }
        };
        let reasoning = chat.unwrap_or(Reasoning::Never);
        let schema = options.schema.as_ref();
        if schema.is_some() {
            if !options.stop.is_empty() {
                return Err(Error::argument(
                    OP,
                    "no stop strings with a schema, as they could cut its JSON",
                    "some",
                ));
            }
            self.stop.clear();
        }
        if schema.is_some() || must_call || is_strict {
            // Some templates turn reasoning off only by not asking for it.
            let reasoning = if options.think == Some(false) { Reasoning::Never } else { reasoning };
            let shape = Shape { reasoning, schema, calls: calls.as_ref(), must_call };
            self.constraint = Some(Constraint::new(model.tokenizer()?, &shape, &self.end_tokens)?);
        }
        self.shows_markers = chat.is_some() || self.constraint.is_some();
        self.splitter = Splitter::new(reasoning, calls);
        Ok(self)
    }
}
