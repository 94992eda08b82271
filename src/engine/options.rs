//! What callers can choose about generating.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::base::options::options;

const BATCH_SIZE: usize = 8;

options! {
    /// How to generate. What is left as `None` comes from the model's `generation_config.json`.
    pub struct GenerateOptions {
        /// The most tokens in the answer. Failing the model's, it runs to its end token or fills the context, and a
        /// raw text or a list of ids is continued by 256.
        max_tokens: Option<usize> as Into = None,
        /// Divides the logits. 0 always takes the likeliest token.
        temperature: Option<f64> as Into = None,
        /// Samples among this many likeliest tokens; 0 for all. Failing the model's, 50.
        top_k: Option<usize> as Into = None,
        /// Samples among the fewest tokens whose probabilities reach this.
        top_p: Option<f64> as Into = None,
        /// Samples among the tokens whose probability is at least this share of the likeliest one's.
        min_p: Option<f64> as Into = None,
        /// Above 1, makes the tokens that the text already has less likely.
        repetition_penalty: Option<f64> as Into = None,
        /// From -2 to 2. It is taken from the logit of each token that the answer already has.
        presence_penalty: f64 = 0.0,
        /// The same, once for each time that the answer has the token.
        frequency_penalty: f64 = 0.0,
        /// What is added to the logits of these tokens, from -100 to 100.
        logit_bias: BTreeMap<u32, f64> = BTreeMap::new(),
        /// Gives each token's [`Logprob`](crate::Logprob), with so many alternatives, up to 20.
        logprobs: Option<usize> as Into = None,
        /// Makes sampling repeatable. The default is the time.
        seed: Option<u64> as Into = None,
        /// Ends the answer before any of these strings. Without any, the model's `stop_strings` do.
        stop: Vec<String> = Vec::new(),
        /// Continues a text prompt as it is, without the chat template.
        raw: bool = false,
        /// A system message to put first.
        system: Option<String> as Into = None,
        /// Whether a model that can reason does so. The default is its chat template's.
        think: Option<bool> as Into = None,
        /// Further variables for the chat template.
        template_vars: Map<String, Value> = Map::new(),
        /// Continues the last message, which is the assistant's.
        continue_final_message: bool = false,
        /// The functions that the model may call, as OpenAI's API describes them.
        tools: Vec<Value> = Vec::new(),
        /// Whether it has to call one.
        tool_choice: ToolChoice = ToolChoice::Auto,
        /// Whether one answer may have several calls. The default is true.
        parallel_tool_calls: bool = true,
        /// A JSON schema that the answer's content will fit, unless it is cut off. It needs the `schema` feature.
        schema: Option<Value> as Into = None,
        /// How many prompts [`generate_batch`](crate::Model::generate_batch) runs together. The default is 8.
        batch_size: usize = BATCH_SIZE,
    }
}

/// Whether an answer calls a tool. Anything but the first two needs the `schema` feature.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    Auto,
    /// The model is told of no tools.
    None,
    /// It calls at least one.
    Required,
    /// It calls this one, once.
    Tool(String),
}

impl TryFrom<Value> for ToolChoice {
    type Error = &'static str;

    fn try_from(choice: Value) -> Result<Self, Self::Error> {
        match (choice.as_str(), choice.get("function").unwrap_or(&choice)["name"].as_str()) {
            (Some("auto"), _) => Ok(Self::Auto),
            (Some("none"), _) => Ok(Self::None),
            (Some("required"), _) => Ok(Self::Required),
            (_, Some(name)) => Ok(Self::Tool(name.to_owned())),
            _ => Err("something other than \"auto\", \"none\", \"required\" or an object with a tool's name"),
        }
    }
}

options! {
    /// How an [`Engine`](super::Engine) runs.
    pub struct EngineOptions {
        /// The most requests that run together, from 1 to 256. The others wait. The default is 8.
        batch_size: usize = BATCH_SIZE,
        /// How many tokens of ended requests stay in the KV cache, for the next turns of their conversations, even
        /// where it has to grow for that. Without any, they stay only until their pages are of use.
        kept_tokens: usize = 0,
    }
}

options! {
    /// How to [`embed`](crate::Model::embed) or [`rerank`](crate::Model::rerank).
    pub struct EmbedOptions {
        /// Which of the model's own prompts goes in front of each text, or of the query, such as `query`.
        prompt_name: Option<String> as Into = None,
        /// Cuts a text that is too long for the model. Otherwise, such a text is an error.
        truncate: bool = false,
    }
}
