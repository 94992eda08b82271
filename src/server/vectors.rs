//! `/v1/embeddings` as OpenAI has it, and `/v1/rerank` as Jina and Cohere have it.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use base64::Engine;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::fields::Fields;
use super::state::{Served, Shared};
use super::worker::{Update, Work};
use super::{ApiError, ApiResult, json_response};
use crate::engine::{EmbedOptions, Embedder, Embeddings};
use crate::models::Model;

const MAX_TEXTS: usize = 2048;

fn read_texts(fields: &mut Fields, key: &str) -> ApiResult<Vec<String>> {
    let texts: Vec<Value> = fields.list(key)?;
    let text = |item: &Value| item.get("text").unwrap_or(item).as_str().map(str::to_owned);
    let Some(texts) = texts.iter().map(text).collect::<Option<Vec<_>>>() else {
        return Err(fields.invalid(key, "expected texts; token ids would be those of another tokenizer"));
    };
    if !(1..=MAX_TEXTS).contains(&texts.len()) {
        return Err(fields.invalid(key, format!("expected from 1 to {MAX_TEXTS} texts")));
    }
    Ok(texts)
}

/// Takes the last parameters, and checks every text.
fn start(mut fields: Fields, model: &Model, query: Option<&str>, texts: &[String]) -> ApiResult<Embedder> {
    let options = EmbedOptions::default().prompt_name(fields.take::<String>("prompt_name")?);
    let options = options.truncate(fields.take("truncate")?.unwrap_or(false));
    fields.ignore(&["user"]);
    fields.finish()?;
    Ok(model.embedder(query, texts, &options)?)
}

async fn run(
    shared: &Shared,
    embedder: Embedder,
    place: OwnedSemaphorePermit,
) -> ApiResult<(Embeddings, Value)> {
    match shared.submit(Work::Embed(embedder.into()), place).await?.recv().await {
        Some(Update::Embedded(found)) => {
            let usage = json!({ "prompt_tokens": found.token_count, "total_tokens": found.token_count });
            Ok((found, usage))
        }
        Some(Update::Failed(error)) => Err(error),
        _ => Err(ApiError::broken()),
    }
}

/// Vectors are written as they lie, since a tree of their numbers would take twenty times the memory.
#[derive(Serialize)]
struct List {
    object: &'static str,
    model: String,
    data: Vec<Item>,
    usage: Value,
}

#[derive(Serialize)]
struct Item {
    object: &'static str,
    index: usize,
    embedding: Vector,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector {
    Floats(Vec<f32>),
    Base64(String),
}

/// Keeps the first values, and scales them to the length that the whole had.
fn shorten(vector: &mut Vec<f32>, len: usize) {
    let length = |values: &[f32]| values.iter().map(|value| value * value).sum::<f32>().sqrt();
    let factor = length(vector) / length(&vector[..len]).max(1e-12);
    vector.truncate(len);
    vector.iter_mut().for_each(|value| *value *= factor);
}

pub(super) async fn embed(State(shared): State<Arc<Shared>>, body: Body) -> ApiResult<Response> {
    let read = |served: &Served, mut fields: Fields| {
        let (name, model) = served.choose(&mut fields, "embed", Model::embeds)?;
        let texts = read_texts(&mut fields, "input")?;
        let as_base64 = match fields.take::<String>("encoding_format")?.as_deref() {
            None | Some("float") => false,
            Some("base64") => true,
            Some(_) => return Err(fields.invalid("encoding_format", "expected float or base64")),
        };
        let (dimensions, most) = (fields.take("dimensions")?, model.embedding_size().unwrap_or(0));
        if dimensions.is_some_and(|dimensions| !(1..=most).contains(&dimensions)) {
            return Err(fields.invalid("dimensions", format!("expected from 1 to {most}")));
        }
        Ok((name, as_base64, dimensions, start(fields, &model, None, &texts)?))
    };
    let ((model, as_base64, dimensions, embedder), place) = shared.read(body, read).await?;
    let (found, usage) = run(&shared, embedder, place).await?;
    let item = |(index, mut vector): (usize, Vec<f32>)| {
        dimensions.inspect(|&len| shorten(&mut vector, len));
        let embedding = match as_base64 {
            true => Vector::Base64(
                base64::prelude::BASE64_STANDARD.encode(bytemuck::cast_slice::<_, u8>(&vector)),
            ),
            false => Vector::Floats(vector),
        };
        Item { object: "embedding", index, embedding }
    };
    let data = found.embeddings.into_iter().enumerate().map(item).collect();
    Ok(json_response(&List { object: "list", model, data, usage }))
}

pub(super) async fn rerank(State(shared): State<Arc<Shared>>, body: Body) -> ApiResult<Response> {
    let read = |served: &Served, mut fields: Fields| {
        let (name, model) = served.choose(&mut fields, "rerank", Model::reranks)?;
        let (query, texts) = (fields.require::<String>("query")?, read_texts(&mut fields, "documents")?);
        let count = fields.take("top_n")?.unwrap_or(usize::MAX);
        let returns_texts = fields.take("return_documents")?.unwrap_or(false);
        let embedder = start(fields, &model, Some(&query), &texts)?;
        Ok((name, count, returns_texts.then_some(texts), embedder))
    };
    let ((model, count, texts, embedder), place) = shared.read(body, read).await?;
    let (found, usage) = run(&shared, embedder, place).await?;
    let mut ranked: Vec<_> = found.embeddings.concat().into_iter().enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    let result = |(index, score): (usize, f32)| {
        let mut result = json!({ "index": index, "relevance_score": score });
        if let Some(texts) = &texts {
            result["document"] = json!({ "text": texts[index] });
        }
        result
    };
    let results: Value = ranked.into_iter().take(count).map(result).collect();
    Ok(json_response(&json!({ "object": "list", "model": model, "results": results, "usage": usage })))
}
