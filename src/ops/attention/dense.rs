//! The public attention op: it brings tensors of any shape into the form that the fused attention takes.

use super::{Mask, Pattern, Spans, Window};
use crate::base::layout::{Layout, broadcast};
use crate::base::options::options;
use crate::base::{DType, Error, Result};
use crate::kernels::MAX_HEAD_DIM;
use crate::tensor::{Tensor, checkpoint};

const OP: &str = "scaled_dot_product_attention";

/// Where scores or their gradients must be stored, they are for this many queries at a time.
const QUERY_BLOCK: usize = 256;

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
        [self, keys, values].iter().try_for_each(|operand| operand.expect_float(OP))?;
        let mismatch = || {
            let got = format!("{:?}, {:?} and {:?}", self.shape(), keys.shape(), values.shape());
            Error::shape(OP, "[.., queries, dim], [.., keys, dim] and [.., keys, out]", got)
        };
        let (&[.., queries, dim], &[.., key_count, key_dim], &[.., value_count, out]) =
            (self.shape(), keys.shape(), values.shape())
        else {
            return Err(mismatch());
        };
        let batch = batch_shape(self, keys, values).filter(|_| dim == key_dim && key_count == value_count);
        let batch = batch.ok_or_else(mismatch)?;
        let scores = [&batch[..], &[queries, key_count]].concat();
        if let Some(mask) =
            mask.filter(|mask| broadcast(OP, mask.shape(), &scores).ok().as_ref() != Some(&scores))
        {
            return Err(mask.wrong_shape(OP, format!("a mask that broadcasts to {scores:?}")));
        }
        let dtype = self.dtype().promote(keys.dtype()).promote(values.dtype());
        let (keys, values) = with_equal_heads(keys, values, heads_of(&scores))?;
        if scores.contains(&0) || out == 0 {
            // The result is empty or zero. The plain formula gives it, and a gradient to each input.
            let [keys, values] = [keys, values].map(|x| repeat_heads(&x, heads_of(&scores)));
            let mut weights = self.matmul(&keys?.transpose(-1, -2)?)?;
            if let Some(mask) = mask.filter(|mask| mask.dtype().is_float()) {
                weights = weights.add(mask)?;
            }
            return weights.matmul_with(OP, &values?, None, dtype);
        }

        let scale = options.scale.unwrap_or(1.0 / (dim as f64).sqrt());
        let window = if options.is_causal { Window::causal(None) } else { Window::ALL };
        let dense = Dense { batch, scale, window, dtype };
        let fits = (1..=MAX_HEAD_DIM).contains(&dim);
        if fits && !mask.is_some_and(Self::records_gradient) {
            return dense.attend(self, &keys, &values, mask, 0);
        }
        let mask = mask.map(|mask| mask.expand(&broadcast(OP, mask.shape(), &[1, 1])?)).transpose()?;
        let mut blocks = Vec::new();
        for first in (0..queries).step_by(QUERY_BLOCK) {
            let rows = |x: &Self| match x.shape()[x.dim() - 2] {
                1 => x.clone(),
                _ => x.narrow(x.dim() - 2, first, QUERY_BLOCK.min(queries - first)),
            };
            let q = rows(self);
            let mask = mask.as_ref().map(rows);
            if fits {
                blocks.push(dense.attend(&q, &keys, &values, mask.as_ref(), first)?);
                continue;
            }
            let inputs: Vec<_> = [&q, &keys, &values].into_iter().chain(&mask).collect();
            let dense = dense.clone();
            blocks.push(checkpoint(&inputs, move |x| {
                dense.attend_by_scores(&x[0], &x[1], &x[2], x.get(3), first)
            })?);
        }
        Self::join(&blocks, -2)
    }
}

/// The length of axis −3, which is one where there is none.
fn heads_of(shape: &[usize]) -> usize {
    shape.len().checked_sub(3).map_or(1, |axis| shape[axis])
}

/// The result's axes before the last two, if the operands agree on them.
fn batch_shape(q: &Tensor, keys: &Tensor, values: &Tensor) -> Option<Vec<usize>> {
    let heads = heads_of(q.shape());
    let mut batch = q.shape()[..q.dim() - 2].to_vec();
    for x in [keys, values] {
        let mut own = x.shape()[..x.dim() - 2].to_vec();
        if let Some(shared) = own.last_mut().filter(|own| heads > **own && heads.is_multiple_of(**own)) {
            *shared = heads;
        }
        batch = broadcast(OP, &batch, &own).ok()?;
    }
    Some(batch)
}

/// Keys and values whose heads pair up: they have as many, or one of them has a single head.
fn with_equal_heads(keys: &Tensor, values: &Tensor, heads: usize) -> Result<(Tensor, Tensor)> {
    let [of_keys, of_values] = [keys, values].map(|x| heads_of(x.shape()));
    if of_keys == of_values || of_keys == 1 || of_values == 1 {
        return Ok((keys.clone(), values.clone()));
    }
    Ok((repeat_heads(keys, heads)?, repeat_heads(values, heads)?))
}

/// Repeats each head of `x` for those of `heads` that share it.
fn repeat_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    match *x.shape() {
        [ref batch @ .., own, rows, dim] if own > 1 && own < heads => {
            let repeated = x.unsqueeze(-3)?.expand(&[batch, &[own, heads / own, rows, dim]].concat())?;
            repeated.reshape(&[batch, &[heads, rows, dim]].concat())
        }
        _ => Ok(x.clone()),
    }
}

/// One call of the op, whose shapes have been checked and are not empty.
#[derive(Clone)]
struct Dense {
    /// The result's axes before the last two. The last of them counts as the heads.
    batch: Vec<usize>,
    scale: f64,
    window: Window,
    dtype: DType,
}

impl Dense {
    /// The result for the queries `q`, of which the first is number `position`.
    fn attend(
        &self,
        q: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        mask: Option<&Tensor>,
        position: usize,
    ) -> Result<Tensor> {
        let heads = self.batch.last().copied().unwrap_or(1);
        let kv_heads = heads_of(keys.shape()).max(heads_of(values.shape()));
        let q = self.operand(q, heads)?;
        let keys = self.operand(keys, kv_heads)?;
        let values = self.operand(values, kv_heads)?;
        let [items, queries, key_count, out] =
            [q.shape()[0], q.shape()[1], keys.shape()[1], values.shape()[3]];
        let mask = match mask {
            Some(mask) => {
                Some(Mask::Dense { values: self.by_item(mask, [heads, queries, key_count])?, position })
            }
            None => None,
        };
        let spans = Spans::dense(q.home(), items, queries, position, key_count)?;
        let pattern = Pattern { spans, window: self.window, scale: self.scale, cap: None, mask };
        let mut parts = Vec::new();
        for first in (0..out).step_by(MAX_HEAD_DIM) {
            let part = if out > MAX_HEAD_DIM {
                values.narrow(3, first, MAX_HEAD_DIM.min(out - first))
            } else {
                values.clone()
            };
            parts.push(pattern.attend(&q, &keys, &part, self.dtype)?);
        }
        let y = Tensor::join(&parts, -1)?.reshape(&[items, queries, heads, out])?.transpose(1, 2)?;
        y.reshape(&[&self.batch[..], &[queries, out]].concat())
    }

    /// As `attend`, for keys that the kernel cannot hold. A product gives the scores, which go in as the mask.
    fn attend_by_scores(
        &self,
        q: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        mask: Option<&Tensor>,
        position: usize,
    ) -> Result<Tensor> {
        let repeated = repeat_heads(keys, self.batch.last().copied().unwrap_or(1))?;
        let mut scores = q.to(DType::F32)?.mul(self.scale)?.matmul(&repeated.transpose(-1, -2)?)?;
        match mask {
            Some(mask) if mask.dtype().is_float() => scores = scores.add(mask)?,
            Some(mask) => scores = scores.where_(mask, f64::NEG_INFINITY)?,
            None => {}
        }
        let zeros = |x: &Tensor| scores.device().zeros(&[x.shape()[x.dim() - 2], 1]);
        Self { scale: 1.0, ..self.clone() }.attend(&zeros(q)?, &zeros(keys)?, values, Some(&scores), position)
    }

    /// Queries, keys or values as `[items, length, heads, dim]`, with a contiguous last axis.
    fn operand(&self, x: &Tensor, heads: usize) -> Result<Tensor> {
        let rank = x.dim();
        let x = if x.layout().strides[rank - 1] == 1 || x.shape()[rank - 1] == 1 {
            x.clone()
        } else {
            x.contiguous()?
        };
        self.by_item(&x, [heads, x.shape()[rank - 2], x.shape()[rank - 1]])
    }

    /// `x` broadcast to the batch and to `[heads, rows, columns]`, as `[items, rows, heads, columns]`.
    /// It is copied only if its batch axes cannot be walked as one.
    fn by_item(&self, x: &Tensor, [heads, rows, columns]: [usize; 3]) -> Result<Tensor> {
        let outer = &self.batch[..self.batch.len().saturating_sub(1)];
        let items = outer.iter().product();
        let mut own = broadcast(OP, x.shape(), &[outer, &[1, 1, 1]].concat())?;
        let mut whole = x.expand(&own)?;
        if whole.layout().merged_stride(0..outer.len()).is_none() {
            whole = whole.contiguous()?;
        }
        let item = whole.layout().merged_stride(0..outer.len()).unwrap_or_default();
        let own = own.split_off(outer.len());
        // An expanded view may count more values than a tensor can hold, so its layout is written out.
        let stride =
            |axis: usize| if own[axis] == 1 { 0 } else { whole.layout().strides[outer.len() + axis] };
        let layout = Layout {
            shape: [items, rows, heads, columns].into(),
            strides: [item, stride(1), stride(0), stride(2)].into(),
            offset: whole.layout().offset,
        };
        let shape = [outer, &[heads, rows, columns]].concat();
        Ok(whole.view(layout).with_rule(&whole, move |g| g.transpose(1, 2)?.reshape(&shape)))
    }
}
