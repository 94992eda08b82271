//! Normalisation along the last axis.

use super::map::{Operand, map};
use super::reduce::Reduction;
use crate::base::{DType, Error, Result};
use crate::kernels::{Call, MAX_DEPTH, MapOp, Norm, ReduceOp};
use crate::tensor::{Rules, Tensor};

/// Normalisation along the last axis, whose length each weight has.
impl Tensor {
    /// self / √(mean(self²) + `eps`) · `weight`
    pub fn rms_norm(&self, weight: &Self, eps: f64) -> Result<Self> {
        self.rms_norm_as(weight, eps, self.dtype().promote(weight.dtype()))
    }

    /// (self − mean) / √(variance + `eps`) · `weight` + `bias`
    pub fn layer_norm(&self, weight: Option<&Self>, bias: Option<&Self>, eps: f64) -> Result<Self> {
        const OP: &str = "layer_norm";
        let axis = self.check_norm(OP, &[weight, bias], eps)?;
        let len = self.shape()[axis];
        let dtype =
            weight.iter().chain(&bias).fold(self.dtype(), |dtype, other| dtype.promote(other.dtype()));
        // (self − mean) / √(variance + eps), and the factor, both in f32.
        let normalized = move |x: &Self| -> Result<(Self, Self)> {
            let x = x.detach().to(DType::F32)?;
            let scale = x.var_keeping(OP, Some(axis), 0)?.add(eps)?.rsqrt()?;
            Ok((x.sub(x.mean_keeping(OP, Some(axis))?)?.mul(&scale)?, scale))
        };
        let y = if fits_kernel(len, dtype) {
            let y = Self::empty(OP, self.home(), self.shape(), dtype)?;
            let weight = weight.map(|weight| weight.compact(OP)).transpose()?;
            let bias = bias.map(|bias| bias.compact(OP)).transpose()?;
            let p = self.norm_params(len, eps);
            Self::launch(
                OP,
                Call::LayerNorm {
                    p,
                    x: &self.compact(OP)?,
                    weight: weight.as_ref(),
                    bias: bias.as_ref(),
                    y: &y,
                },
            )?;
            y
        } else {
            let factor = weight.map_or(1.0.into(), Operand::from);
            let term = bias.map_or(0.0.into(), Operand::from);
            map(OP, MapOp::MulAdd, &[normalized(self)?.0.into(), factor, term], Some(dtype))?
        };

        let mut rules = Rules::default();
        if let Some(weight) = weight {
            let x = self.clone();
            rules = rules.on(weight, move |g| g.mul(normalized(&x)?.0));
        }
        if let Some(bias) = bias {
            rules = rules.on(bias, |g| Ok(g.clone()));
        }
        let x = self.clone();
        let weight = weight.cloned();
        rules = rules.on(self, move |g| {
            let g = weight.as_ref().map_or(Ok(g.clone()), |weight| g.mul(weight))?;
            let (unit, scale) = normalized(&x)?;
            let centered = g.sub(g.mean_keeping(OP, Some(axis))?)?;
            let along = g.mul(&unit)?.scaled_sum(OP, Some(axis), -1.0 / len as f32)?;
            map(OP, MapOp::MulAdd, &[unit.into(), along.into(), centered.into()], None)?.mul(scale)
        });
        Ok(rules.attach(y))
    }

    /// `rms_norm`, rounded to `dtype`.
    pub(crate) fn rms_norm_as(&self, weight: &Self, eps: f64, dtype: DType) -> Result<Self> {
        const OP: &str = "rms_norm";
        let axis = self.check_norm(OP, &[Some(weight)], eps)?;
        let len = self.shape()[axis];
        // self / √(mean(self²) + eps), and that factor.
        let normalized = move |x: &Self| -> Result<(Self, Self)> {
            let squares =
                Reduction { scale: 1.0 / len as f32, ..Reduction::new(OP, ReduceOp::SumSquares, Some(axis)) };
            let scale = squares.values(x)?.add(eps)?.rsqrt()?;
            Ok((x.detach().mul(&scale)?, scale))
        };
        let y = if !fits_kernel(len, dtype) {
            map(OP, MapOp::Mul, &[normalized(self)?.0.into(), weight.into()], Some(dtype))?
        } else {
            let y = Self::empty(OP, self.home(), self.shape(), dtype)?;
            let p = self.norm_params(len, eps);
            Self::launch(
                OP,
                Call::RmsNorm { p, x: &self.compact(OP)?, weight: &weight.compact(OP)?, y: &y },
            )?;
            y
        };
        let x = self.clone();
        let input = self.clone();
        let w = weight.clone();
        let rules = Rules::default().on(weight, move |g| g.mul(normalized(&input)?.0)).on(self, move |g| {
            let (unit, scale) = normalized(&x)?;
            let g = g.mul(&w)?;
            let along = g.mul(&unit)?.scaled_sum(OP, Some(axis), -1.0 / len as f32)?;
            map(OP, MapOp::MulAdd, &[unit.into(), along.into(), g.into()], None)?.mul(scale)
        });
        Ok(rules.attach(y))
    }

    fn norm_params(&self, len: usize, eps: f64) -> Norm {
        Norm { rows: (self.numel() / len.max(1)) as u32, len: len as u32, eps: eps as f32 }
    }

    /// Gives the last axis.
    fn check_norm(&self, op: &'static str, weights: &[Option<&Self>], eps: f64) -> Result<usize> {
        self.expect_float(op)?;
        let &len = self.shape().last().ok_or_else(|| self.wrong_shape(op, "at least one axis"))?;
        for weight in weights.iter().flatten() {
            weight.expect_float(op)?;
            if weight.shape() != [len] {
                return Err(weight.wrong_shape(op, format!("weights of shape [{len}]")));
            }
        }
        if eps >= 0.0 { Ok(self.dim() - 1) } else { Err(Error::argument(op, "an epsilon from 0 on", eps)) }
    }
}

/// Whether a fused kernel can give rows of `len` values: its loops must be short, and no two rows may share a word.
fn fits_kernel(len: usize, dtype: DType) -> bool {
    len <= MAX_DEPTH && !(dtype.is_packed() && len % 2 == 1)
}
