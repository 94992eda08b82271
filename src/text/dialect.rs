//! How a model marks its reasoning and its tool calls. Its chat template shows that.

use super::tools::CallForm;

/// What stands around reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tags {
    pub open: &'static str,
    pub close: &'static str,
}

const REASONING: [Tags; 3] = [
    Tags { open: "<think>", close: "</think>" },
    Tags { open: "<|channel>thought", close: "<channel|>" },
    Tags { open: "[THINK]", close: "[/THINK]" },
];

/// Where the end of a prompt leaves the answer's reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reasoning {
    /// The answer has none.
    Never,
    /// The model may start with some.
    Possible(Tags),
    /// The prompt has opened it.
    Begun(Tags),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Dialect {
    pub reasoning: Option<Tags>,
    /// The template's variable that turns reasoning on and off.
    pub switch: Option<&'static str>,
    /// `None` if the template knows no tools, or none in a form that we read.
    pub calls: Option<CallForm>,
    /// Whether the template writes the calls of earlier answers.
    pub writes_calls: bool,
}

impl Dialect {
    pub fn of(template: &str) -> Self {
        let is_variable = |name: &&str| {
            ["if ", "not ", "and ", "or ", "("]
                .iter()
                .any(|before| template.contains(&format!("{before}{name}")))
                || template.contains(&format!("{name} is defined"))
                || template.contains(&format!("= {name}"))
        };
        let calls = CallForm::of(template);
        let reasoning =
            REASONING.into_iter().find(|tags| template.contains(tags.open) || template.contains(tags.close));
        Self {
            reasoning,
            // Without reasoning, `thinking` is more likely a part of a message.
            switch: Some("enable_thinking")
                .into_iter()
                .chain(reasoning.map(|_| "thinking"))
                .find(is_variable),
            calls,
            writes_calls: calls.is_some() && template.contains("tool_calls"),
        }
    }

    pub fn reasons(self) -> bool {
        self.reasoning.is_some() || self.switch.is_some()
    }

    /// The form in which calls are asked for and read.
    pub fn call_form(self) -> CallForm {
        self.calls.unwrap_or(CallForm::Hermes)
    }

    pub fn reasoning_after(self, prompt: &str) -> Reasoning {
        match self.reasoning {
            Some(tags) if prompt.trim_end().ends_with(tags.open) => Reasoning::Begun(tags),
            Some(tags) if !prompt.trim_end().ends_with(tags.close) => Reasoning::Possible(tags),
            _ => Reasoning::Never,
        }
    }

    /// The spellings that give an answer its structure. One that is a special token has to be kept in the text.
    pub fn markers(self) -> impl Iterator<Item = &'static str> {
        let tags =
            self.reasoning.into_iter().flat_map(|tags| [tags.open.trim_end_matches("thought"), tags.close]);
        tags.chain(self.calls.into_iter().flat_map(CallForm::markers))
    }
}
