//! Normalisation along the last axis, and what the kernels that work row by row share.

use super::map::{Operand, map, unchanged};
use super::reduce::Reduction;
use crate::base::{DType, Error, Result};
use crate::kernels::{Call, MAX_DEPTH, MapOp, Norm, ReduceOp, RowOp};
use crate::tensor::{Rules, Tensor};

/// Normalisation along the last axis, whose length each weight has.
impl Tensor {
    /// self / √(mean(self²) + `eps`) · `weight`
    pub fn rms_norm(&self, weight: &Self, eps: f64) -> Result<Self> {
        self.rms_norm_as(weight, eps, self.dtype().promote(weight.dtype()))
    }

    /// (self − mean) / √(variance + `eps`) · `weight` + `bias`
    pub fn layer_norm(&self, weight: Option<&Self>, bias: Option<&Self>, eps: f64) -> Result<Self> {
        self.layer_norm_as(weight, bias, eps, self.promoted_with(weight, bias))
    }

    /// `rms_norm`, rounded to `dtype`.
    pub(crate) fn rms_norm_as(&self, weight: &Self, eps: f64, dtype: DType) -> Result<Self> {
        self.norm(RowOp::RmsNorm, [Some(weight), None], eps, dtype)
    }

    /// `layer_norm`, rounded to `dtype`.
    pub(crate) fn layer_norm_as(
        &self,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
        dtype: DType,
    ) -> Result<Self> {
        self.norm(RowOp::LayerNorm, [weight, bias], eps, dtype)
    }

    /// A layer norm in this tensor's type, outside the graph, with each row's mean and factor as f32 `[.., 1]`.
    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn layer_norm_with_stats(
        &self,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
    ) -> Result<Vec<Self>> {
        const OP: &str = "layer_norm";
        let axis = self.check_norm(OP, &[weight, bias], eps)?;
        if !self.has_short_rows(axis) {
            let (unit, factor) = self.normalized(RowOp::LayerNorm, eps)?;
            let mean = self.to(DType::F32)?.mean_keeping(OP, Some(axis))?;
            return Ok(vec![unit.scaled(OP, [weight, bias], self.dtype())?, mean, factor]);
        }
        let stats = Self::empty(OP, self.home(), &[&self.shape()[..axis], &[2]].concat(), DType::F32)?;
        let y = self.fused_norm(RowOp::LayerNorm, [weight, bias], Some(&stats), eps, self.dtype())?;
        Ok(vec![y, stats.narrow(axis, 0, 1), stats.narrow(axis, 1, 1)])
    }

    /// The gradient of `layer_norm_with_stats` on short rows, from its `factors` and its result's gradient `g`.
    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn layer_norm_grad(&self, g: &Self, weight: Option<&Self>, factors: &Self) -> Result<Self> {
        const OP: &str = "layer_norm";
        let axis = self.check_norm(OP, &[weight], 0.0)?;
        if !self.has_short_rows(axis) || factors.numel() * self.shape()[axis] != self.numel() {
            return Err(
                self.wrong_shape(OP, format!("rows of up to {MAX_DEPTH} values, with a factor for each"))
            );
        }
        self.row_grad(OP, RowOp::LayerNorm, g, [weight, Some(&factors.compact(OP)?)], 0.0, self.dtype())
    }

    /// self · weight + bias, rounded to `dtype`.
    fn scaled(self, op: &'static str, [weight, bias]: [Option<&Self>; 2], dtype: DType) -> Result<Self> {
        let factor = weight.map_or(1.0.into(), Operand::from);
        let term = bias.map_or((-0.0).into(), Operand::from);
        map(op, MapOp::MulAdd, &[self.into(), factor, term], Some(dtype))
    }

    fn norm(&self, kind: RowOp, [weight, bias]: [Option<&Self>; 2], eps: f64, dtype: DType) -> Result<Self> {
        let op = name_of(kind);
        let axis = self.check_norm(op, &[weight, bias], eps)?;
        let y = if self.has_short_rows(axis) {
            self.fused_norm(kind, [weight, bias], None, eps, dtype)?
        } else {
            self.normalized(kind, eps)?.0.scaled(op, [weight, bias], dtype)?
        };

        let mut rules = bias.into_iter().fold(Rules::default(), |rules, bias| rules.on(bias, unchanged));
        if let Some(weight) = weight {
            let x = self.clone();
            rules = rules.on(weight, move |g| g.mul(x.normalized(kind, eps)?.0));
        }
        let x = self.clone();
        let weight = weight.cloned();
        Ok(rules.on(self, move |g| x.norm_grad(kind, g, weight.as_ref(), eps)).attach(y))
    }

    /// A norm of short rows in one launch, outside the graph. A layer norm also fills `stats`.
    fn fused_norm(
        &self,
        kind: RowOp,
        [weight, bias]: [Option<&Self>; 2],
        stats: Option<&Self>,
        eps: f64,
        dtype: DType,
    ) -> Result<Self> {
        let op = name_of(kind);
        let weight = weight.map(|weight| weight.compact(op)).transpose()?;
        let bias = bias.map(|bias| bias.compact(op)).transpose()?;
        self.by_rows(op, dtype, eps, &|p, x, y| match (kind, weight.as_ref()) {
            (RowOp::RmsNorm, Some(weight)) => Self::launch(op, Call::RmsNorm { p, x, weight, y }),
            (_, weight) => Self::launch(op, Call::LayerNorm { p, x, weight, bias: bias.as_ref(), y, stats }),
        })
    }

    /// The f32 gradient of a norm of this tensor, from the gradient `g` of its result.
    fn norm_grad(&self, kind: RowOp, g: &Self, weight: Option<&Self>, eps: f64) -> Result<Self> {
        let op = name_of(kind);
        let axis = self.check_norm(op, &[weight], eps)?;
        if self.has_short_rows(axis) {
            return self.row_grad(op, kind, g, [weight, None], eps, DType::F32);
        }
        let (unit, scale) = self.normalized(kind, eps)?;
        let mut g =
            map(op, MapOp::Mul, &[g.into(), weight.map_or(1.0.into(), Operand::from)], Some(DType::F32))?;
        let along = g.mul(&unit)?.scaled_sum(op, Some(axis), -1.0 / self.shape()[axis] as f32)?;
        if kind == RowOp::LayerNorm {
            g = g.sub(g.mean_keeping(op, Some(axis))?)?;
        }
        map(op, MapOp::MulAdd, &[unit.into(), along.into(), g.into()], None)?.mul(scale)
    }

    /// The norm without its weight and bias, and the factor in it. Both are f32, and outside the graph.
    fn normalized(&self, kind: RowOp, eps: f64) -> Result<(Self, Self)> {
        let op = name_of(kind);
        let axis = Some(self.check_norm(op, &[], eps)?);
        let scale = 1.0 / self.shape()[self.dim() - 1] as f32;
        let mean = |function, x: &Self| Reduction { scale, ..Reduction::new(op, function, axis) }.values(x);
        let mut x = self.detach();
        if kind == RowOp::LayerNorm {
            x = x.sub(mean(ReduceOp::Sum, &x)?)?;
        }
        let factor = mean(ReduceOp::SumSquares, &x)?.add(eps)?.rsqrt()?;
        Ok((x.mul(&factor)?, factor))
    }

    /// Whether a kernel that takes a row at a time can work along `axis`. Its loops must be short.
    pub(super) fn has_short_rows(&self, axis: usize) -> bool {
        axis + 1 == self.dim() && self.shape()[axis] <= MAX_DEPTH
    }

    /// What `kernel` makes of these rows, rounded to `dtype`. It gets its parameters, its input and its output.
    pub(super) fn by_rows(
        &self,
        op: &'static str,
        dtype: DType,
        eps: f64,
        kernel: &dyn Fn(Norm, &Self, &Self) -> Result<()>,
    ) -> Result<Self> {
        let len = self.shape()[self.dim() - 1];
        // Packed rows of odd length would share words. Going through f32 still rounds once.
        let y = Self::empty(op, self.home(), self.shape(), if len % 2 == 1 { DType::F32 } else { dtype })?;
        let p = Norm { rows: (self.numel() / len.max(1)) as u32, len: len as u32, eps: eps as f32 };
        kernel(p, &self.compact(op)?, &y)?;
        y.to(dtype)
    }

    pub(super) fn row_grad(
        &self,
        op: &'static str,
        kind: RowOp,
        g: &Self,
        [weight, factors]: [Option<&Self>; 2],
        eps: f64,
        dtype: DType,
    ) -> Result<Self> {
        let g = &g.detach().expand(self.shape())?.compact(op)?;
        let weight = weight.map(|weight| weight.compact(op)).transpose()?;
        let weight = weight.as_ref();
        self.by_rows(op, dtype, eps, &|p, x, y| {
            Self::launch(op, Call::RowGrad { op: kind, p, x, g, weight, factors, y })
        })
    }

    /// Gives the last axis.
    fn check_norm(&self, op: &'static str, weights: &[Option<&Self>], eps: f64) -> Result<usize> {
        self.expect_float(op)?;
        let &len = self.shape().last().ok_or_else(|| self.wrong_shape(op, "at least one axis"))?;
        check_weights(op, weights, len, eps)?;
        Ok(self.dim() - 1)
    }
}

pub(super) fn check_weights(
    op: &'static str,
    weights: &[Option<&Tensor>],
    len: usize,
    eps: f64,
) -> Result<()> {
    for weight in weights.iter().flatten() {
        weight.expect_float(op)?;
        if weight.shape() != [len] {
            return Err(weight.wrong_shape(op, format!("weights of shape [{len}]")));
        }
    }
    if eps >= 0.0 { Ok(()) } else { Err(Error::argument(op, "an epsilon from 0 on", eps)) }
}

fn name_of(kind: RowOp) -> &'static str {
    if kind == RowOp::RmsNorm { "rms_norm" } else { "layer_norm" }
}
