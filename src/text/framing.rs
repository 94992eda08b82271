//! Puts an encoder's special tokens around a text or a pair of texts, and cuts what is too long, as transformers does.

use serde_json::{Map, Value};
use tokenizers::{Encoding, PostProcessor, Result, Token, Tokenizer, TruncationDirection, TruncationParams};

/// A text or a pair, as an encoder reads it.
pub(crate) struct Framed {
    pub ids: Vec<u32>,
    /// Which text each token belongs to. It is empty where the model is not told.
    pub types: Vec<u32>,
    /// How many tokens it had before any were cut. Of a long text, only some are counted.
    pub whole_len: usize,
}

/// What `tokenizer_config.json` says about it.
pub(super) struct Framing {
    pub max_tokens: Option<usize>,
    direction: TruncationDirection,
    gives_types: bool,
}

impl Framing {
    pub fn new(config: &Map<String, Value>) -> Self {
        let text = |key: &str| config.get(key).and_then(Value::as_str);
        let gives_types = match config.get("model_input_names").and_then(Value::as_array) {
            Some(names) => names.iter().any(|name| name == "token_type_ids"),
            None => text("tokenizer_class")
                .is_none_or(|class| class.starts_with("Bert") || class.starts_with("Electra")),
        };
        Self {
            // Where there is no limit, this is a huge float.
            max_tokens: config
                .get("model_max_length")
                .and_then(Value::as_u64)
                .and_then(|most| most.try_into().ok()),
            direction: if text("truncation_side") == Some("left") {
                TruncationDirection::Left
            } else {
                TruncationDirection::Right
            },
            gives_types,
        }
    }

    /// How many of a text's first tokens it takes to cut it to `limit`.
    pub fn tokens_to_read(&self, limit: usize) -> usize {
        if self.direction == TruncationDirection::Left { usize::MAX } else { limit }
    }

    /// The result is longer than `limit` only if the special tokens are.
    pub fn apply(
        &self,
        tokenizer: &Tokenizer,
        first: Vec<u32>,
        second: Option<Vec<u32>>,
        limit: usize,
    ) -> Result<Framed> {
        let added = tokenizer.get_post_processor().map_or(0, |frame| frame.added_tokens(second.is_some()));
        let whole_len = added + first.len() + second.as_ref().map_or(0, Vec::len);
        let encoding = |ids: Vec<u32>, kind| {
            Encoding::from_tokens(
                ids.into_iter().map(|id| Token::new(id, String::new(), (0, 0))).collect(),
                kind,
            )
        };
        let params = TruncationParams {
            max_length: limit.saturating_sub(added),
            direction: self.direction,
            ..Default::default()
        };
        let (mut first, mut second) =
            tokenizers::truncate_encodings(encoding(first, 0), second.map(|ids| encoding(ids, 1)), &params)?;
        // What was cut would be framed too, in every pairing.
        second.iter_mut().chain([&mut first]).for_each(|text| drop(text.take_overflowing()));
        let framed = tokenizer.post_process(first, second, true)?;
        let has_types = self.gives_types && framed.get_type_ids().iter().any(|&kind| kind != 0);
        let types = if has_types { framed.get_type_ids().to_vec() } else { Vec::new() };
        Ok(Framed { ids: framed.get_ids().to_vec(), types, whole_len })
    }
}
