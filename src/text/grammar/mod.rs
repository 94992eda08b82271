//! Holds an answer to a JSON schema or to tool calls, by the tokens that llguidance allows at each step.

mod lark;

use std::sync::Arc;

pub(crate) use lark::Shape;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, SimpleVob, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

use super::Tokenizer;
use crate::base::{Error, Result};

/// A vocabulary, arranged for matching. It is made once for a tokenizer, when that is first needed.
pub(super) struct Vocabulary(ParserFactory);

impl Vocabulary {
    pub fn new(tokenizer: &Tokenizer, end_tokens: &[u32]) -> Result<Self, String> {
        let control = |id: u32| [&[TokTrie::SPECIAL_TOKEN_MARKER], format!("<{id}>").as_bytes()].concat();
        let is_text =
            |id: u32| !end_tokens.contains(&id) && (tokenizer.has_text(id) || tokenizer.marker(id).is_some());
        // The last id is no model's, and stands for the end.
        let end = tokenizer.len();
        let bytes_of = |id| if id < end && is_text(id) { tokenizer.bytes_of(id) } else { control(id) };
        let trie = TokTrie::from(&TokRxInfo::new(end + 1, end), &(0..=end).map(bytes_of).collect::<Vec<_>>());
        let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&tokens).map_err(|error| error.to_string())?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self(factory))
    }
}

/// How far one answer has come in its grammar.
pub(crate) struct Constraint {
    matcher: Matcher,
    allowed: SimpleVob,
    end_tokens: Vec<u32>,
}

impl Constraint {
    pub fn new(tokenizer: &Tokenizer, shape: &Shape, end_tokens: &[u32]) -> Result<Self> {
        let Vocabulary(factory) = tokenizer.vocabulary(end_tokens).map_err(refusal)?;
        let grammar = TopLevelGrammar::from_lark(shape.to_lark().map_err(refusal)?);
        let mut matcher = Matcher::new(Ok(factory.create_parser(grammar).map_err(refusal)?));
        let allowed = matcher.compute_mask_or_eos().map_err(refusal)?;
        Ok(Self { matcher, allowed, end_tokens: end_tokens.to_vec() })
    }

    /// Sets the value of each token that may not come next.
    pub fn forbid(&self, values: &mut [f32], forbidden: f32) {
        let end = self.allowed.len() as u32 - 1;
        let may_end = self.allowed.is_allowed(end);
        for (id, value) in (0..).zip(values) {
            let is_allowed =
                (id < end && self.allowed.is_allowed(id)) || (may_end && self.end_tokens.contains(&id));
            if !is_allowed {
                *value = forbidden;
            }
        }
    }

    /// Takes the next token, and gives whether nothing may follow it.
    pub fn advance(&mut self, token: u32) -> Result<bool> {
        if self.end_tokens.contains(&token) {
            return Ok(true);
        }
        self.matcher.consume_token(token).map_err(refusal)?;
        self.allowed = self.matcher.compute_mask_or_eos().map_err(refusal)?;
        if self.matcher.is_stopped() && !self.matcher.stop_reason().is_ok() {
            return Err(refusal("one that this model's tokens cannot go on with"));
        }
        Ok(self.matcher.is_stopped())
    }
}

impl Clone for Constraint {
    /// A plain clone of a matcher would share its lexer, and so its limits, with other answers.
    fn clone(&self) -> Self {
        Self {
            matcher: self.matcher.deep_clone(),
            allowed: self.allowed.clone(),
            end_tokens: self.end_tokens.clone(),
        }
    }
}

fn refusal(cause: impl std::fmt::Display) -> Error {
    // Later lines quote the grammar, which the user did not write.
    let cause: String = cause.to_string().lines().next().unwrap_or_default().chars().take(300).collect();
    let cause =
        cause.strip_prefix("at ").and_then(|rest| rest.split_once("): ")).map_or(&*cause, |(_, cause)| cause);
    Error::argument("generate", "a JSON schema that can be enforced", cause)
}
