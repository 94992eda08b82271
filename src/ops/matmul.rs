//! Matrix products.

use super::map::unchanged;
use super::weight::Block;
use crate::base::layout::broadcast;
use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::kernels::{Call, MAX_DEPTH, Matmul};
use crate::tensor::{Rules, Tensor};

/// What a product does besides multiplying, in this order. Each tensor is contiguous. Only a matvec can take
/// the norm, the update and the gate.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fusion<'a> {
    /// RMS-normalises the input with this weight and epsilon.
    pub norm: Option<(&'a Tensor, f64)>,
    /// Adds the product of f32 `[m, rank]` with the transpose of f32 `[n, rank]`, as an adapter does.
    pub update: Option<[&'a Tensor; 2]>,
    pub bias: Option<&'a Tensor>,
    /// Takes the results' first half as gates for the second: SwiGLU.
    pub gated: bool,
    pub residual: Option<&'a Tensor>,
}

/// Matrix products. Transposed and sliced operands are read in place.
impl Tensor {
    /// The matrix product over the last two axes; the axes before them broadcast. A vector counts as a row on
    /// the left and as a column on the right.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        self.matmul_with("matmul", other, None, self.dtype().promote(other.dtype()))
    }

    /// self · `weight`ᵀ + `bias`, rounded once, for a weight `[out, in]` and a bias `[out]`.
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        let out = match (self.shape(), weight.shape()) {
            ([.., given], &[out, taken]) if *given == taken => out,
            (input, weight) => {
                let got = format!("{input:?} and {weight:?}");
                return Err(Error::shape("linear", "[.., in] and a weight [out, in]", got));
            }
        };
        if let Some(bias) = bias.filter(|bias| bias.shape() != [out]) {
            return Err(bias.wrong_shape("linear", format!("a bias [{out}]")));
        }
        let dtype = self.promoted_with(Some(weight), bias);
        self.matmul_with("linear", &weight.transpose(0, 1)?, bias, dtype)
    }

    /// `matmul`, plus a bias along the last axis, rounded to `dtype`.
    pub(crate) fn matmul_with(
        &self,
        op: &'static str,
        other: &Self,
        bias: Option<&Self>,
        dtype: DType,
    ) -> Result<Self> {
        [self, other].into_iter().chain(bias).try_for_each(|operand| operand.expect_float(op))?;
        let mismatch = || {
            Error::shape(
                op,
                "[.., m, k] and [.., k, n]",
                format!("{:?} and {:?}", self.shape(), other.shape()),
            )
        };
        let depth = other.dim().checked_sub(1).map(|last| other.shape()[last.saturating_sub(1)]);
        if depth.is_none() || self.shape().last() != depth.as_ref() {
            return Err(mismatch());
        }
        match (self.shape(), other.shape()) {
            (_, [_]) => self.matmul_with(op, &other.unsqueeze(1)?, bias, dtype)?.squeeze(-1),
            ([_], _) => self.unsqueeze(0)?.matmul_with(op, other, bias, dtype)?.squeeze(-2),
            // One tall matrix, so that the right side's gradient is one product and not a sum of many.
            ([rows @ .., k], [_, n]) if rows.len() > 1 => {
                let tall = self.reshape(&[rows.iter().product(), *k])?;
                tall.matmul_with(op, other, bias, dtype)?.reshape(&[rows, &[*n]].concat())
            }
            ([left @ .., m, k], [right @ .., _, n]) => {
                let batch = broadcast(op, left, right).map_err(|_| mismatch())?;
                let shaped = |rows: usize, columns: usize| [&batch[..], &[rows, columns]].concat();
                let a = self.detach().expand(&shaped(*m, *k))?;
                let b = other.detach().transpose(-1, -2)?.expand(&shaped(*n, *k))?;
                let compact_bias = bias.map(|bias| bias.compact(op)).transpose()?;
                let y = product(
                    op,
                    &a,
                    &[Block::Dense(b)],
                    Fusion { bias: compact_bias.as_ref(), ..Fusion::default() },
                    dtype,
                )?;

                let a = self.clone();
                let b = other.clone();
                let rules = bias.into_iter().fold(Rules::default(), |rules, bias| rules.on(bias, unchanged));
                let rules = rules.on(self, move |g| g.matmul(&b.transpose(-1, -2)?));
                Ok(rules.on(other, move |g| a.transpose(-1, -2)?.matmul(g)).attach(y))
            }
            _ => Err(mismatch()),
        }
    }
}

/// `a` [..batch, m, k] times the transpose of `blocks` [..batch, rows, k], whose rows together are the result's
/// columns. Beside a compressed block, `a` is one contiguous matrix.
pub(super) fn product(
    op: &'static str,
    a: &Tensor,
    blocks: &[Block],
    fusion: Fusion,
    dtype: DType,
) -> Result<Tensor> {
    let (device, rank) = (a.home(), a.dim());
    let m = a.shape()[rank - 2];
    let k = a.shape()[rank - 1];
    let columns = |block: &Block| block.rows() >> u32::from(fusion.gated);
    let width: usize = blocks.iter().map(columns).sum();
    let shape = [&a.shape()[..rank - 1], &[width]].concat();
    if device.stored(dtype).is_packed() && blocks.iter().any(|block| columns(block) % 2 == 1) {
        // Rows or blocks would share words. Going through f32 still rounds once.
        return product(op, a, blocks, fusion, DType::F32)?.to(dtype);
    }
    if k == 0 {
        let zeros = device.with_dtype(dtype).zeros(&shape)?;
        return fusion.bias.map_or(Ok(zeros.clone()), |bias| zeros.add(bias)?.to(dtype));
    }
    if k > MAX_DEPTH && blocks.iter().all(|block| block.coded().is_none()) {
        // One range of depth at a time, each adding to the last in f32.
        let mut sums: Option<Tensor> = None;
        for start in (0..k).step_by(MAX_DEPTH) {
            let part = |tensor: &Tensor| tensor.narrow(rank - 1, start, MAX_DEPTH.min(k - start));
            let fusion =
                sums.as_ref().map_or(fusion, |sums| Fusion { residual: Some(sums), ..Fusion::default() });
            let parts: Vec<_> = blocks.iter().map(|block| Block::Dense(part(block.tensor()))).collect();
            sums = Some(product(op, &part(a), &parts, fusion, DType::F32)?);
        }
        return sums.expect("there is some depth").to(dtype);
    }

    let y = Tensor::empty(op, device, &shape, dtype)?;
    let (a, a_strides) = batched(op, a)?;
    let batch = shape[..rank - 2].iter().product();
    let (norm, eps) = fusion.norm.map_or((None, 0.0), |(weight, eps)| (Some(weight), eps as f32));
    let [low, up] = fusion.update.map_or([None; 2], |update| update.map(Some));
    let update_rank = low.map_or(0, |low| low.shape()[1] as u32);
    let mut y_offset = 0;
    for block in blocks {
        let code = block.coded().map(|coded| coded.code).unwrap_or_default();
        let exceptions = block.coded().and_then(|coded| coded.exceptions.as_ref());
        let (b, b_strides) = if code.is_some() {
            (block.tensor().clone(), [0, 0, 0, 1])
        } else {
            batched(op, block.tensor())?
        };
        let [batch, m, n, k, y_stride] = [batch, m, columns(block), k, width].map(|len| len as u32);
        let gated = fusion.gated.into();
        let p = Matmul {
            a: a_strides,
            b: b_strides,
            code,
            batch,
            m,
            n,
            k,
            y_offset,
            y_stride,
            gated,
            eps,
            rank: update_rank,
            ..Matmul::default()
        };
        let Fusion { bias, residual, .. } = fusion;
        let call = if device.uses_matvec(m as usize, b_strides[3] == 1 || k == 1) {
            Call::Matvec { p, a: &a, b: &b, exceptions, bias, residual, norm, low, up, routes: None, y: &y }
        } else {
            Call::Matmul { p, a: &a, b: &b, exceptions, bias, residual, routes: None, y: &y }
        };
        Tensor::launch(op, call)?;
        y_offset += n;
    }
    Ok(y)
}

impl Device {
    /// Whether a product with so many rows runs as a matvec. `as_weight` tells that the other side lies as `[n, k]`.
    pub(super) fn uses_matvec(&self, rows: usize, as_weight: bool) -> bool {
        rows <= if as_weight { self.cuts().matvec_rows } else { self.cuts().transposed_matvec_rows }
    }
}

/// The operand with its offset and its batch, row and depth strides. It is copied only if its batch axes
/// cannot be walked as one.
fn batched(op: &'static str, operand: &Tensor) -> Result<(Tensor, [u32; 4])> {
    let layout = &operand.layout();
    let rank = operand.dim();
    let Some(batch) = layout.merged_stride(0..rank - 2).or((operand.numel() == 0).then_some(0)) else {
        return batched(op, &operand.copied(op, operand.dtype())?);
    };
    let row = if layout.shape[rank - 2] == 1 { 0 } else { layout.strides[rank - 2] };
    Ok((operand.clone(), [layout.offset, batch, row, layout.strides[rank - 1]].map(|n| n as u32)))
}
