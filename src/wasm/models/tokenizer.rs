//! A tokenizer without a model.

use wasm_bindgen::prelude::*;
use web_sys::js_sys::Promise;

use super::prompt;
use super::source::Folder;
use crate::wasm::handles::{self, Handle, hold};
use crate::wasm::promise;
use crate::{Error, Prompt, Result, Tokenizer};

/// Resolves to a tokenizer's handle.
#[wasm_bindgen(js_name = loadTokenizer)]
pub fn load_tokenizer(folder: Folder) -> Promise {
    promise(async move { Tokenizer::from_source(&folder).await.map(hold) })
}

/// How many ids a tokenizer has.
#[wasm_bindgen(js_name = vocabularySize)]
pub fn vocabulary_size(tokenizer: Handle) -> Result<usize> {
    Ok(handles::get::<Tokenizer>(tokenizer)?.vocabulary_size())
}

/// The ids of a text or of a conversation.
#[wasm_bindgen]
pub fn tokenize(tokenizer: Handle, input: &str) -> Result<Vec<u32>> {
    let tokenizer = handles::get::<Tokenizer>(tokenizer)?;
    match prompt("encode", input)? {
        Prompt::Text(text) => tokenizer.encode(&text),
        Prompt::Messages(messages) => tokenizer.encode_chat(&messages),
        Prompt::Tokens(_) => Err(Error::argument("encode", "a string or messages", "token ids")),
    }
}

/// The text of ids.
#[wasm_bindgen]
pub fn detokenize(tokenizer: Handle, tokens: &str) -> Result<String> {
    let not_ids = |_| Error::argument("decode", "an array of token ids", format!("{tokens:.80}"));
    handles::get::<Tokenizer>(tokenizer)?.decode(&serde_json::from_str::<Vec<u32>>(tokens).map_err(not_ids)?)
}
