//! A model's vectors for the tokens of whole texts.

use crate::base::{Error, Result};
use crate::layers::{Batch, Input, Probe};
use crate::models::Model;
use crate::tensor::Tensor;

const OP: &str = "hidden_states";

impl Model {
    /// Runs whole texts as one batch, and gives each one's last hidden states `[tokens, hidden]`, after the final
    /// norm. For an encoder-decoder they are the encoder's.
    ///
    /// Either all texts are u32 ids `[tokens]`, or all are embeddings `[tokens, hidden]`, which take the place of the
    /// model's own as transformers' `inputs_embeds` do. Gradients reach embeddings that require them.
    pub fn hidden_states(&self, texts: &[Tensor]) -> Result<Vec<Tensor>> {
        let Some(first) = texts.first() else { return Ok(Vec::new()) };
        let reader = self.network().encoder().unwrap_or(self.network().stack());
        let hidden = reader.hidden;
        let are_embeddings = first.dtype().is_float();
        let mut lengths = Vec::new();
        for text in texts {
            let tokens = match (text.shape(), text.dtype().is_float(), are_embeddings) {
                (&[tokens], false, false) if tokens > 0 => tokens,
                (&[tokens, width], true, true) if tokens > 0 && width == hidden => tokens,
                _ => {
                    let expected =
                        format!("only u32 ids [tokens] or only embeddings [tokens, {hidden}], none empty");
                    return Err(Error::shape(OP, expected, format!("{} {:?}", text.dtype(), text.shape())));
                }
            };
            if tokens > self.context() {
                return Err(Error::Context { tokens, context: self.context() });
            }
            lengths.push(tokens);
        }
        let all = Tensor::join(texts, 0)?;
        let input = if are_embeddings { Input::Embeddings(all) } else { Input::Ids(all) };
        let batch = Batch::of_texts(input, &lengths, self.activations())?;
        let states = reader.finish(self.network().forward(&batch, None, &mut Probe::default())?)?;
        let mut first_row = 0;
        let of_text = |tokens: usize| {
            first_row += tokens;
            states.narrow(0, first_row - tokens, tokens)
        };
        Ok(lengths.into_iter().map(of_text).collect())
    }
}
