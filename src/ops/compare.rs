//! Comparisons, and ops that choose between values.

use super::map::{Operand, map};
use crate::base::{Error, Result};
use crate::kernels::MapOp;
use crate::tensor::{Rules, Tensor};

/// Comparisons give a u32 mask of ones and zeros. They work on integer bits, so NaN and subnormals behave as
/// IEEE says on every GPU.
#[allow(clippy::should_implement_trait, reason = "these give tensors, so they are not the operators")]
impl Tensor {
    /// self = other
    pub fn eq(&self, other: impl Into<Operand>) -> Result<Self> {
        map("eq", MapOp::Eq, &[self.into(), other.into()], None)
    }

    /// self ≠ other
    pub fn ne(&self, other: impl Into<Operand>) -> Result<Self> {
        map("ne", MapOp::Ne, &[self.into(), other.into()], None)
    }

    /// self < other
    pub fn lt(&self, other: impl Into<Operand>) -> Result<Self> {
        map("lt", MapOp::Lt, &[self.into(), other.into()], None)
    }

    /// self ≤ other
    pub fn le(&self, other: impl Into<Operand>) -> Result<Self> {
        map("le", MapOp::Le, &[self.into(), other.into()], None)
    }

    /// self > other
    pub fn gt(&self, other: impl Into<Operand>) -> Result<Self> {
        map("gt", MapOp::Lt, &[other.into(), self.into()], None)
    }

    /// self ≥ other
    pub fn ge(&self, other: impl Into<Operand>) -> Result<Self> {
        map("ge", MapOp::Le, &[other.into(), self.into()], None)
    }

    /// Whether each value is NaN.
    pub fn isnan(&self) -> Result<Self> {
        map("isnan", MapOp::IsNan, &[self.into()], None)
    }

    /// Whether each value is neither NaN nor infinite.
    pub fn isfinite(&self) -> Result<Self> {
        map("isfinite", MapOp::IsFinite, &[self.into()], None)
    }

    /// Whether both values are other than zero.
    pub fn logical_and(&self, other: &Self) -> Result<Self> {
        other.ne(0)?.where_(&self.ne(0)?, 0)
    }

    /// Whether either value is other than zero.
    pub fn logical_or(&self, other: &Self) -> Result<Self> {
        other.ne(0)?.masked_fill(&self.ne(0)?, 1.0)
    }

    /// Whether just one of the values is other than zero.
    pub fn logical_xor(&self, other: &Self) -> Result<Self> {
        self.ne(0)?.ne(other.ne(0)?)
    }

    /// Whether each value is zero.
    pub fn logical_not(&self) -> Result<Self> {
        self.eq(0)
    }

    /// PyTorch's `where`: self where the u32 `condition` is not zero, and `other` elsewhere.
    #[doc(alias = "where")]
    pub fn where_(&self, condition: &Self, other: impl Into<Operand>) -> Result<Self> {
        choose("where", condition, self.into(), other.into())
    }

    /// `value` where the u32 `mask` is not zero, and self elsewhere.
    pub fn masked_fill(&self, mask: &Self, value: f64) -> Result<Self> {
        choose("masked_fill", mask, value.into(), self.into())
    }

    /// The larger of each pair. NaN wins, and equal values share the gradient.
    pub fn maximum(&self, other: impl Into<Operand>) -> Result<Self> {
        extreme("maximum", MapOp::Maximum, self.into(), other.into())
    }

    /// The smaller of each pair. NaN wins, and equal values share the gradient.
    pub fn minimum(&self, other: impl Into<Operand>) -> Result<Self> {
        extreme("minimum", MapOp::Minimum, self.into(), other.into())
    }

    /// Holds each value between `min` and `max`, either of which may be `None`.
    pub fn clamp(&self, min: impl Into<Option<f64>>, max: impl Into<Option<f64>>) -> Result<Self> {
        let min = min.into();
        let max = max.into();
        if min.is_none() && max.is_none() {
            return Err(Error::argument("clamp", "a minimum or a maximum", "neither"));
        }
        let x = self.clone();
        let is_float = self.dtype().is_float();
        let min = min.unwrap_or(if is_float { f64::NEG_INFINITY } else { i32::MIN.into() });
        let max = max.unwrap_or(if is_float { f64::INFINITY } else { i32::MAX.into() });
        let y = map("clamp", MapOp::Clamp, &[self.into(), min.into(), max.into()], None)?;
        Ok(y.with_rule(self, move |g| g.where_(&x.ge(min)?, 0)?.where_(&x.le(max)?, 0)))
    }
}

fn choose(op: &'static str, condition: &Tensor, yes: Operand, no: Operand) -> Result<Tensor> {
    condition.expect_indices(op, "a condition")?;
    let taken = condition.clone();
    let passed = condition.clone();
    let rules = Rules::default()
        .on_operand(&yes, move |g| g.where_(&taken, 0))
        .on_operand(&no, move |g| g.masked_fill(&passed, 0.0));
    Ok(rules.attach(map(op, MapOp::Where, &[condition.into(), yes, no], None)?))
}

fn extreme(op: &'static str, function: MapOp, a: Operand, b: Operand) -> Result<Tensor> {
    let rule = |mine: &Operand, other: &Operand| {
        let mut pair = [mine.clone(), other.clone()];
        if function == MapOp::Minimum {
            pair.reverse();
        }
        move |g: &Tensor| {
            let [lost, tied] = [MapOp::Lt, MapOp::Eq].map(|compare| map(op, compare, &pair, None));
            g.mul(0.5)?.where_(&tied?, g)?.masked_fill(&lost?, 0.0)
        }
    };
    let rules = Rules::default().on_operand(&a, rule(&a, &b)).on_operand(&b, rule(&b, &a));
    Ok(rules.attach(map(op, function, &[a, b], None)?))
}
