//! What a build without llguidance has in its place.

use serde_json::Value;

use super::{Calls, Reasoning, Tokenizer};
use crate::base::{Error, Result};

#[expect(dead_code, reason = "nothing enforces it")]
pub(crate) struct Shape<'a> {
    pub reasoning: Reasoning,
    pub schema: Option<&'a Value>,
    pub calls: Option<&'a Calls>,
    pub must_call: bool,
}

#[derive(Clone)]
pub(crate) enum Constraint {}

impl Constraint {
    pub fn new(_: &Tokenizer, _: &Shape, _: &[u32]) -> Result<Self> {
        let got = "one, which needs the crate's `schema` feature; the command and Python have that";
        Err(Error::argument("generate", "no schema, strict tool or required call", got))
    }

    pub fn forbid(&self, _: &mut [f32], _: f32) {
        match *self {}
    }

    pub fn advance(&mut self, _: u32) -> Result<bool> {
        match *self {}
    }
}
