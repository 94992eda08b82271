//! Attention for any network, with gradients. Decoding has its own fused forms.

use crate::base::layout::broadcast;
use crate::base::options::options;
use crate::base::{DType, Error, Result};
use crate::tensor::{Tensor, checkpoint};

/// Queries taken at a time. Scores exist for one block only, also in the backward pass.
const QUERY_BLOCK: usize = 256;
/// Stands for minus infinity, which a GPU cannot be trusted with. No finite mask is below it.
const MASKED: f64 = f32::MIN as f64;

options! {
    /// How [`Tensor::scaled_dot_product_attention`] attends.
    pub struct AttentionOptions {
        /// Lets query `i` see only the keys up to `i`.
        is_causal: bool = false,
        /// Multiplies the scores. The default is 1 / √head_dim.
        scale: Option<f64> as Into = None,
    }
}

/// Attention.
impl Tensor {
    /// softmax(self · `keys`ᵀ · scale + mask) · `values`, for queries `[.., queries, dim]`, keys
    /// `[.., keys, dim]` and values `[.., keys, out]`. Memory is linear in the lengths.
    ///
    /// The axes before those broadcast; the query heads on axis −3 may also be a multiple of the keys'.
    /// `mask` broadcasts to `[.., queries, keys]`: a u32 mask is zero where a key is hidden, and a float one
    /// is added. A query that sees no key gives zeros.
    pub fn scaled_dot_product_attention(
        &self,
        keys: &Self,
        values: &Self,
        mask: Option<&Self>,
        options: &AttentionOptions,
    ) -> Result<Self> {
        const OP: &str = "scaled_dot_product_attention";
        [self, keys, values].iter().try_for_each(|operand| operand.expect_float(OP))?;
        let mismatch = || {
            let got = format!("{:?}, {:?} and {:?}", self.shape(), keys.shape(), values.shape());
            Error::shape(OP, "[.., queries, dim], [.., keys, dim] and [.., keys, out]", got)
        };
        let (&[.., queries, dim], &[.., key_count, key_dim], &[.., value_count, _]) =
            (self.shape(), keys.shape(), values.shape())
        else {
            return Err(mismatch());
        };
        let (keys, values) = (keys.shared_among(self)?, values.shared_among(self)?);
        let batch = [self, &keys, &values]
            .iter()
            .try_fold(vec![], |batch, x| broadcast(OP, &batch, &x.shape()[..x.dim() - 2]));
        let batch = batch.ok().filter(|_| dim == key_dim && key_count == value_count).ok_or_else(mismatch)?;
        let scores = [&batch[..], &[queries, key_count]].concat();
        let mask = match mask {
            Some(mask) if broadcast(OP, mask.shape(), &scores).ok().as_ref() != Some(&scores) => {
                return Err(mask.wrong_shape(OP, format!("a mask that broadcasts to {scores:?}")));
            }
            Some(mask) => Some(mask.expand(&broadcast(OP, mask.shape(), &[queries, key_count])?)?),
            None => None,
        };

        let (scale, causal) = (options.scale.unwrap_or(1.0 / (dim as f64).sqrt()), options.is_causal);
        let dtype = self.dtype().promote(keys.dtype()).promote(values.dtype());
        let block = |first: usize| {
            let count = QUERY_BLOCK.min(queries - first);
            let seen = if causal { key_count.min(first + count) } else { key_count };
            let rows = |x: &Self, start, len| x.narrow(x.dim() - 2, start, len);
            let mask = mask.as_ref().map(|mask| rows(mask, first, count).narrow(mask.dim() - 1, 0, seen));
            let inputs = [rows(self, first, count), rows(&keys, 0, seen), rows(&values, 0, seen)];
            checkpoint(&inputs.iter().chain(&mask).collect::<Vec<_>>(), move |inputs| {
                attend(inputs, scale, causal.then_some(first), dtype)
            })
        };
        Self::join(&(0..queries.max(1)).step_by(QUERY_BLOCK).map(block).collect::<Result<Vec<_>>>()?, -2)
    }

    /// Repeats each of these heads for the heads of `queries` that share it.
    fn shared_among(&self, queries: &Self) -> Result<Self> {
        match (self.shape(), queries.shape()) {
            (&[ref batch @ .., mine, rows, dim], &[.., heads, _, _])
                if mine > 1 && heads > mine && heads % mine == 0 =>
            {
                let repeated =
                    self.unsqueeze(-3)?.expand(&[batch, &[mine, heads / mine, rows, dim]].concat())?;
                repeated.reshape(&[batch, &[heads, rows, dim]].concat())
            }
            _ => Ok(self.clone()),
        }
    }
}

/// One block of queries, of which the first is number `causal_from`. `inputs` are queries, keys, values and
/// perhaps a mask.
fn attend(inputs: &[Tensor], scale: f64, causal_from: Option<usize>, dtype: DType) -> Result<Tensor> {
    const OP: &str = "scaled_dot_product_attention";
    let mut scores = inputs[0].to(DType::F32)?.mul(scale)?.matmul(&inputs[1].transpose(-1, -2)?)?;
    let mut visible = inputs.get(3).cloned();
    if let Some(mask) = visible.take_if(|mask| mask.dtype().is_float()) {
        scores = scores.add(&mask)?;
        visible = Some(mask.ne(f64::NEG_INFINITY)?);
    }
    if let Some(first) = causal_from {
        let (rank, indices) = (scores.dim(), scores.home().with_dtype(DType::U32));
        let queries = indices.arange(first as f64, (first + scores.shape()[rank - 2]) as f64, 1.0)?;
        let past = scores.positions(rank - 1)?.le(queries.unsqueeze(1)?)?;
        visible = Some(visible.map_or(Ok(past.clone()), |visible| visible.where_(&past, 0))?);
    }
    let weights = match &visible {
        None => scores.softmax(-1)?,
        // The first key is always in a causal query's past; a mask may hide every key.
        Some(visible) if inputs.len() == 3 => scores.where_(visible, MASKED)?.softmax(-1)?,
        Some(visible) => scores.where_(visible, MASKED)?.softmax(-1)?.where_(visible, 0)?,
    };
    weights.matmul_with(OP, &inputs[2], None, dtype)
}
