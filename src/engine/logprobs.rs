//! How likely the model found each token of its answer.

use serde::Serialize;

use crate::base::{BoxFuture, Result};
use crate::tensor::Tensor;
use crate::text::Tokenizer;

/// The most alternatives for one token.
pub(super) const MAX_LOGPROBS: usize = 20;

/// A token that was generated, or one that could have been.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Logprob {
    /// Its id.
    pub token: u32,
    /// Its text by itself, in which a part of a character is U+FFFD.
    pub text: String,
    /// The bytes of that text, as they are.
    #[serde(skip)]
    pub bytes: Vec<u8>,
    /// The logarithm of its probability, by the model's own logits: before any bias, penalty or temperature.
    pub logprob: f32,
    /// For a token that was generated, the likeliest ones in its place, likeliest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub top: Vec<Logprob>,
}

/// Starts to read that of `token` `[1]`, with `count` alternatives. `logits` is f32 `[1, vocabulary]`.
pub(super) fn read(
    logits: &Tensor,
    token: &Tensor,
    count: usize,
    tokenizer: Option<Tokenizer>,
) -> Result<BoxFuture<'static, Result<Logprob>>> {
    let all = logits.log_softmax(-1)?;
    let [_, likeliest] = all.top_k(count.clamp(1, all.shape()[1]))?;
    let ids = Tensor::join(&[token.clone(), likeliest.reshape(&likeliest.shape()[1..])?], 0)?;
    let (values, ids) = (all.index_select(1, &ids)?.peek()?, ids.peek()?);
    Ok(Box::pin(async move {
        let values: Vec<f32> = bytemuck::pod_collect_to_vec(&values.await?);
        let ids: Vec<u32> = bytemuck::pod_collect_to_vec(&ids.await?);
        let mut found = ids.into_iter().zip(values).map(|(token, logprob)| {
            let bytes = tokenizer.as_ref().map(|tokenizer| tokenizer.bytes_of(token)).unwrap_or_default();
            Logprob {
                token,
                text: String::from_utf8_lossy(&bytes).into_owned(),
                bytes,
                logprob,
                top: Vec::new(),
            }
        });
        let chosen = found.next().expect("the token comes first");
        Ok(Logprob { top: found.take(count).collect(), ..chosen })
    }))
}
