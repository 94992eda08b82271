//! What callers can choose about generating.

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
        /// Makes sampling repeatable. The default is the time.
        seed: Option<u64> as Into = None,
        /// Ends the answer before any of these strings. Without any, the model's `stop_strings` do.
        stop: Vec<String> = Vec::new(),
        /// Continues a text prompt as it is, without the chat template.
        raw: bool = false,
        /// A system message to put first.
        system: Option<String> as Into = None,
        /// How many prompts [`generate_batch`](crate::Model::generate_batch) runs together. The default is 8.
        batch_size: usize = BATCH_SIZE,
    }
}

options! {
    /// How an [`Engine`](super::Engine) runs.
    pub struct EngineOptions {
        /// The most requests that run together, from 1 to 256. The others wait. The default is 8.
        batch_size: usize = BATCH_SIZE,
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
