//! Embeds or reranks texts, a batch for each call, so that the worker can stop between two.

use std::cell::RefCell;

use wasm_bindgen::prelude::*;
use web_sys::js_sys::{Float32Array, Promise};

use crate::wasm::handles::{self, Handle, hold};
use crate::wasm::{from_json, promise};
use crate::{Embedder, Model, Result};

/// Checks every text. With a `query`, each one's result is a score.
#[wasm_bindgen(js_name = startEmbedding)]
pub fn start_embedding(
    model: Handle,
    query: Option<String>,
    texts: Vec<String>,
    options: &str,
) -> Result<Handle> {
    let options = from_json(if query.is_some() { "rerank" } else { "embed" }, options)?;
    let embedder = handles::get::<Model>(model)?.embedder(query.as_deref(), &texts, &options)?;
    Ok(hold(RefCell::new(Some(embedder))))
}

/// Resolves to how many texts are done. Once all were, it resolves to their results, end to end.
#[wasm_bindgen(js_name = stepEmbedding)]
pub fn step_embedding(handle: Handle) -> Promise {
    promise(async move {
        let place = handles::get::<RefCell<Option<Embedder>>>(handle)?;
        let Some(mut embedder) = place.take() else { return Ok(JsValue::UNDEFINED) };
        let Some(done) = embedder.next().await? else {
            return Ok(Float32Array::from(&embedder.finish().await?.embeddings.concat()[..]).into());
        };
        place.replace(Some(embedder));
        Ok(done.into())
    })
}
