//! Tool calls, in the form of each family.

mod literal;
mod prompt;
mod read;

use serde_json::Value;

pub(super) use prompt::fit_to_template;

/// How Gemma 4 starts and ends a string.
pub(super) const GEMMA_QUOTE: &str = "<|\"|>";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallForm {
    /// `<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>`, of Qwen2.5, Qwen3, SmolLM3 and Granite 4.
    Hermes,
    /// `<tool_call><function=f><parameter=a>1</parameter></function></tool_call>`, of Qwen3.5.
    Xml,
    /// `{"name": "f", "parameters": {"a": 1}}` as the whole answer.
    Llama3,
    /// `[TOOL_CALLS][{"name": "f", "arguments": {"a": 1}}]`
    MistralList,
    /// `[TOOL_CALLS]f[ARGS]{"a": 1}`
    MistralArgs,
    /// `<|tool_call>call:f{a:1}<tool_call|>`
    Gemma4,
    /// `<|tool_call_start|>[f(a=1)]<|tool_call_end|>`, of LFM2.
    Python,
    /// `<|tool_call|>[{"name": "f", "arguments": {"a": 1}}]`
    Granite3,
    /// The same, with `<|/tool_call|>` after it.
    Phi4,
}

/// A tool's name, and an object of its arguments.
pub(crate) type Call = (String, Value);

impl CallForm {
    pub(super) fn of(template: &str) -> Option<Self> {
        // The first sign that a template has decides.
        const SIGNS: [(&str, Option<CallForm>); 11] = [
            ("<|tool_call>", Some(CallForm::Gemma4)),
            ("<function=", Some(CallForm::Xml)),
            ("<arg_key>", None),
            ("<tool_call>", Some(CallForm::Hermes)),
            ("[ARGS]", Some(CallForm::MistralArgs)),
            ("[TOOL_CALLS]", Some(CallForm::MistralList)),
            ("<|tool_call_start|>", Some(CallForm::Python)),
            ("List of tools: ", Some(CallForm::Python)),
            ("<|tool_call|>", Some(CallForm::Granite3)),
            ("<|/tool|>", Some(CallForm::Phi4)),
            ("ipython", Some(CallForm::Llama3)),
        ];
        let found = SIGNS.into_iter().find(|(sign, _)| template.contains(sign));
        found.and_then(|(_, form)| form).filter(|_| template.contains("tools"))
    }

    /// What starts some calls. Llama 3 has nothing for that.
    pub(super) fn opener(self) -> Option<&'static str> {
        match self {
            Self::Hermes | Self::Xml => Some("<tool_call>"),
            Self::Llama3 => None,
            Self::MistralList | Self::MistralArgs => Some("[TOOL_CALLS]"),
            Self::Gemma4 => Some("<|tool_call>"),
            Self::Python => Some("<|tool_call_start|>"),
            Self::Granite3 | Self::Phi4 => Some("<|tool_call|>"),
        }
    }

    /// What ends them, if not the end of the answer.
    pub(super) fn closer(self) -> Option<&'static str> {
        match self {
            Self::Hermes | Self::Xml => Some("</tool_call>"),
            Self::Gemma4 => Some("<tool_call|>"),
            Self::Python => Some("<|tool_call_end|>"),
            Self::Phi4 => Some("<|/tool_call|>"),
            Self::Llama3 | Self::MistralList | Self::MistralArgs | Self::Granite3 => None,
        }
    }

    pub(super) fn markers(self) -> impl Iterator<Item = &'static str> {
        let inner: &[&str] = match self {
            Self::Gemma4 => &[GEMMA_QUOTE],
            Self::MistralArgs => &["[ARGS]", "[CALL_ID]"],
            _ => &[],
        };
        self.opener().into_iter().chain(self.closer()).chain(inner.iter().copied())
    }
}

/// Whether a schema asks for a string and for nothing more of it.
pub(super) fn is_free_string(schema: &Value) -> bool {
    let is_limit =
        |key: &str| ["enum", "const", "pattern", "format", "minLength", "maxLength"].contains(&key);
    schema["type"] == "string" && schema.as_object().is_some_and(|keys| !keys.keys().any(|key| is_limit(key)))
}
