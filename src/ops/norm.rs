//! Normalisation along the last axis.

use super::map::map;
use super::reduce::Reduction;
use crate::base::decimal::Decimal;
use crate::base::{DType, Error, Result};
use crate::kernels::{Kernel, MAX_DEPTH, MapOp, ReduceOp, RmsNorm};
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
        let axis = Some(self.check_norm(OP, &[weight, bias], eps)?);
        let x = self.to(DType::F32)?;
        let y = x.sub(x.mean_keeping(OP, axis)?)?.mul(x.var_keeping(OP, axis, 0)?.add(eps)?.rsqrt()?)?;
        let y = weight.map_or(Ok(y.clone()), |weight| y.mul(weight))?;
        let y = bias.map_or(Ok(y.clone()), |bias| y.add(bias))?;
        y.to(weight.iter().chain(&bias).fold(self.dtype(), |dtype, other| dtype.promote(other.dtype())))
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
        let y = if len > MAX_DEPTH || (dtype.is_packed() && len % 2 == 1) {
            // The fused kernel's loops would be too long, or its rows would share words.
            map(OP, MapOp::Mul, &[normalized(self)?.0.into(), weight.into()], Some(dtype))?
        } else {
            let y = Self::empty(OP, self.home(), self.shape(), dtype)?;
            let p = RmsNorm { rows: (self.numel() / len.max(1)) as u32, len: len as u32, eps: eps as f32 };
            y.compute(OP, Kernel::RmsNorm(p), &[Some(&self.compact(OP)?), Some(&weight.compact(OP)?)], &[])?;
            y
        };
        let (x, input, w) = (self.clone(), self.clone(), weight.clone());
        let rules = Rules::default().on(weight, move |g| g.mul(normalized(&input)?.0)).on(self, move |g| {
            let ((unit, scale), g) = (normalized(&x)?, g.mul(&w)?);
            let along = g.mul(&unit)?.scaled_sum(OP, Some(axis), -1.0 / len as f32)?;
            map(OP, MapOp::MulAdd, &[unit.into(), along.into(), g.into()], None)?.mul(scale)
        });
        Ok(rules.attach(y))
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
        if eps >= 0.0 {
            Ok(self.dim() - 1)
        } else {
            Err(Error::argument(op, "an epsilon from 0 on", Decimal(eps)))
        }
    }
}
