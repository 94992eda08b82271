//! Activation functions and dropout.

use super::map::map;
use crate::base::{DType, Error, Result};
use crate::kernels::MapOp;
use crate::tensor::{Rules, Tensor};

/// The form of GELU, as PyTorch's `approximate` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Gelu {
    /// No approximation: x · Φ(x).
    None,
    /// The tanh form.
    Tanh,
}

fn slope(function: MapOp, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    map("backward", function, &[x.into(), gradient.into()], None)
}

/// Activations. None of them overflows on the way, however large its input.
impl Tensor {
    /// max(self, 0)
    pub fn relu(&self) -> Result<Self> {
        let x = self.clone();
        let y = map("relu", MapOp::Maximum, &[self.into(), 0.into()], None)?;
        Ok(y.with_rule(self, move |g| g.masked_fill(&x.le(0)?, 0.0)))
    }

    /// self where it is positive, and self · `negative_slope` elsewhere.
    pub fn leaky_relu(&self, negative_slope: f64) -> Result<Self> {
        self.expect_float("leaky_relu")?;
        self.where_(&self.gt(0)?, self.mul(negative_slope)?)
    }

    /// The hyperbolic tangent.
    pub fn tanh(&self) -> Result<Self> {
        self.unary("tanh", MapOp::Tanh, |x, g| slope(MapOp::TanhGrad, x, g))
    }

    /// 1 / (1 + exp(−self))
    pub fn sigmoid(&self) -> Result<Self> {
        self.unary("sigmoid", MapOp::Sigmoid, |x, g| slope(MapOp::SigmoidGrad, x, g))
    }

    /// self · sigmoid(self)
    pub fn silu(&self) -> Result<Self> {
        self.unary("silu", MapOp::Silu, |x, g| slope(MapOp::SiluGrad, x, g))
    }

    /// The Gaussian error linear unit.
    pub fn gelu(&self, approximate: Gelu) -> Result<Self> {
        match approximate {
            Gelu::None => self.unary("gelu", MapOp::Gelu, |x, g| slope(MapOp::GeluGrad, x, g)),
            Gelu::Tanh => self.unary("gelu", MapOp::GeluTanh, |x, g| slope(MapOp::GeluTanhGrad, x, g)),
        }
    }

    /// silu(self) · `up`, rounded once.
    pub fn swiglu(&self, up: &Self) -> Result<Self> {
        let gate = self.clone();
        let pair = (self.clone(), up.clone());
        let rules = Rules::default()
            .on(self, move |g| slope(MapOp::SiluGrad, &pair.0, &g.mul(&pair.1)?))
            .on(up, move |g| gate.swiglu(g));
        Ok(rules.attach(map("swiglu", MapOp::Swiglu, &[self.into(), up.into()], None)?))
    }

    /// `swiglu` of the two halves of each row.
    pub(crate) fn swiglu_halves(&self) -> Result<Self> {
        let half = self.shape()[1] / 2;
        let [gate, up] = [0, half].map(|start| self.detach().narrow(1, start, half));
        Ok(gate.swiglu(&up)?.with_rule(self, move |g| {
            slope(MapOp::SiluGrad, &gate, &g.mul(&up)?)?.cat(&[&gate.swiglu(g)?], 1)
        }))
    }

    /// Zeroes each value with probability `p`, and scales the rest by 1 / (1 − p). A seed drops the same values
    /// on every back end, so give each call its own.
    pub fn dropout(&self, p: f64, seed: u64) -> Result<Self> {
        self.expect_float("dropout")?;
        if !(0.0..=1.0).contains(&p) {
            return Err(Error::argument("dropout", "a probability from 0 to 1", p));
        }
        let kept = self.home().with_dtype(DType::F32).uniform(self.shape(), 0.0, 1.0, seed)?.ge(p)?;
        self.where_(&kept, 0)?.mul(if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 })
    }
}
