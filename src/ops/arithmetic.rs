//! Elementwise arithmetic and elementary functions.

use super::map::{Operand, map, unchanged};
use crate::base::{DType, Result};
use crate::kernels::MapOp;
use crate::tensor::{Rules, Tensor, no_grad};

/// Arithmetic. Tensors broadcast against each other. Integers give i32, and a result that does not fit is an error
/// when it is read.
#[allow(clippy::should_implement_trait, reason = "these can fail, so they are not the operators")]
impl Tensor {
    /// self + other
    pub fn add(&self, other: impl Into<Operand>) -> Result<Self> {
        add(self, other.into())
    }

    /// self − other
    pub fn sub(&self, other: impl Into<Operand>) -> Result<Self> {
        sub(self, other.into())
    }

    /// self · other
    pub fn mul(&self, other: impl Into<Operand>) -> Result<Self> {
        mul(self, other.into())
    }

    /// self / other. Integers give f32.
    pub fn div(&self, other: impl Into<Operand>) -> Result<Self> {
        div(self, other.into())
    }

    /// What is left of self / other rounded down. It has the sign of `other`.
    pub fn remainder(&self, other: impl Into<Operand>) -> Result<Self> {
        remainder(self, other.into())
    }

    /// self / other, rounded down.
    pub fn floor_divide(&self, other: impl Into<Operand>) -> Result<Self> {
        floor_divide(self, other.into())
    }

    /// self to the power of `exponent`. A negative base needs a whole exponent.
    pub fn pow(&self, exponent: impl Into<Operand>) -> Result<Self> {
        let exponent = exponent.into();
        let power = |base: &Self, exponent: Operand, dtype| match exponent {
            // Exact, where the general form goes through a logarithm.
            Operand::Number(1.0) => map("pow", MapOp::Mul, &[base.into(), 1.into()], dtype),
            Operand::Number(2.0) => map("pow", MapOp::Mul, &[base.into(), base.into()], dtype),
            exponent => map("pow", MapOp::Pow, &[base.into(), exponent], dtype),
        };
        let wide = Some(DType::F32);
        let (a, b) = (self.clone(), exponent.clone());
        let (base, e) = (self.clone(), exponent.clone());
        let rules = Rules::default()
            .on(self, move |g| match &b {
                Operand::Number(0.0) => g.mul(0),
                Operand::Number(n) => g.mul(*n)?.mul(power(&a, (n - 1.0).into(), wide)?),
                Operand::Tensor(b) => {
                    let lowered = b.to(DType::F32)?.sub(1)?.masked_fill(&b.eq(0)?, 0.0)?;
                    g.mul(b)?.mul(power(&a, lowered.into(), wide)?)
                }
            })
            .on_operand(&exponent, move |g| {
                // As in PyTorch, a power of zero does not change with an exponent from zero on.
                let level = map("pow", MapOp::Le, &[0.into(), e.clone()], None)?.where_(&base.eq(0)?, 0)?;
                let slope = power(&base, e.clone(), wide)?.mul(base.wide(MapOp::Log)?)?;
                g.mul(slope.masked_fill(&level, 0.0)?)
            });
        Ok(rules.attach(power(self, exponent, None)?))
    }

    /// −self
    pub fn neg(&self) -> Result<Self> {
        Ok(map("neg", MapOp::Neg, &[self.into()], None)?.with_rule(self, Self::neg))
    }

    /// The absolute value.
    pub fn abs(&self) -> Result<Self> {
        self.unary("abs", MapOp::Abs, |x, g| g.mul(x.sign()?))
    }

    /// −1, 0 or 1.
    pub fn sign(&self) -> Result<Self> {
        self.unary("sign", MapOp::Sign, flat)
    }

    /// Rounds down.
    pub fn floor(&self) -> Result<Self> {
        self.unary("floor", MapOp::Floor, flat)
    }

    /// Rounds up.
    pub fn ceil(&self) -> Result<Self> {
        self.unary("ceil", MapOp::Ceil, flat)
    }

    /// Rounds to the nearest whole number, ties to even.
    pub fn round(&self) -> Result<Self> {
        self.unary("round", MapOp::Round, flat)
    }

    /// 1 / self
    pub fn reciprocal(&self) -> Result<Self> {
        let x = self.clone();
        let y = map("reciprocal", MapOp::Div, &[1.into(), self.into()], None)?;
        Ok(y.with_rule(self, move |g| g.div(&x)?.div(&x)?.neg()))
    }

    /// e to the power of self.
    pub fn exp(&self) -> Result<Self> {
        self.unary("exp", MapOp::Exp, |x, g| g.mul(x.wide(MapOp::Exp)?))
    }

    /// The natural logarithm.
    pub fn log(&self) -> Result<Self> {
        self.unary("log", MapOp::Log, |x, g| g.div(x))
    }

    /// The square root.
    pub fn sqrt(&self) -> Result<Self> {
        self.unary("sqrt", MapOp::Sqrt, |x, g| g.mul(x.wide(MapOp::Rsqrt)?)?.mul(0.5))
    }

    /// 1 / √self
    pub fn rsqrt(&self) -> Result<Self> {
        self.unary("rsqrt", MapOp::Rsqrt, |x, g| g.mul(-0.5)?.mul(x.wide(MapOp::Rsqrt)?)?.div(x))
    }

    /// The sine.
    pub fn sin(&self) -> Result<Self> {
        self.unary("sin", MapOp::Sin, |x, g| g.mul(x.wide(MapOp::Cos)?))
    }

    /// The cosine.
    pub fn cos(&self) -> Result<Self> {
        self.unary("cos", MapOp::Cos, |x, g| g.mul(x.wide(MapOp::Sin)?)?.neg())
    }
}

// These are called with every kind of operand. Outside the generic methods, each is compiled once.

fn add(a: &Tensor, b: Operand) -> Result<Tensor> {
    let rules = Rules::default().on(a, unchanged).on_operand(&b, unchanged);
    Ok(rules.attach(map("add", MapOp::Add, &[a.into(), b], None)?))
}

fn sub(a: &Tensor, b: Operand) -> Result<Tensor> {
    let rules = Rules::default().on(a, unchanged).on_operand(&b, Tensor::neg);
    Ok(rules.attach(map("sub", MapOp::Sub, &[a.into(), b], None)?))
}

fn mul(a: &Tensor, b: Operand) -> Result<Tensor> {
    let y = map("mul", MapOp::Mul, &[a.into(), b.clone()], None)?;
    let factor = a.clone();
    let rules = Rules::default().on_operand(&b, move |g| g.mul(&factor));
    Ok(rules.on(a, move |g| g.mul(&b)).attach(y))
}

fn div(a: &Tensor, b: Operand) -> Result<Tensor> {
    let has_float = a.dtype().is_float() || b.tensor().is_some_and(|b| b.dtype().is_float());
    let y = map("div", MapOp::Div, &[a.into(), b.clone()], (!has_float).then_some(DType::F32))?;
    let dividend = a.clone();
    let divisor = b.clone();
    let rules =
        Rules::default().on_operand(&b, move |g| g.div(&divisor)?.mul(&dividend)?.div(&divisor)?.neg());
    Ok(rules.on(a, move |g| g.div(&b)).attach(y))
}

/// What is left of a division towards zero, in f32 or i32; and a mask of where that division was not downwards.
fn truncated_rest(op: &'static str, a: &Tensor, b: &Operand) -> Result<(Tensor, Tensor)> {
    let wide = promoted(a, b).is_float().then_some(DType::F32);
    let rest = map(op, MapOp::Rem, &[a.into(), b.clone()], wide)?;
    let sign: Operand = match b {
        Operand::Number(number) => number.signum().into(),
        Operand::Tensor(tensor) => tensor.sign()?.into(),
    };
    let rounded_up = rest.sign()?.mul(sign)?.lt(0)?;
    Ok((rest, rounded_up))
}

fn promoted(a: &Tensor, b: &Operand) -> DType {
    b.tensor().map_or(a.dtype(), |b| a.dtype().promote(b.dtype())).arithmetic()
}

fn remainder(a: &Tensor, b: Operand) -> Result<Tensor> {
    let y = no_grad(|| {
        let (rest, rounded_up) = truncated_rest("remainder", a, &b)?;
        rest.add(map(
            "remainder",
            MapOp::Where,
            &[rounded_up.into(), b.clone(), 0.into()],
            Some(rest.dtype()),
        )?)
    });
    let dividend = a.clone();
    let divisor = b.clone();
    let rules = Rules::default().on(a, unchanged);
    let rules = rules.on_operand(&b, move |g| g.mul(dividend.to(DType::F32)?.floor_divide(&divisor)?)?.neg());
    Ok(rules.attach(y?.to(promoted(a, &b))?))
}

fn floor_divide(a: &Tensor, b: Operand) -> Result<Tensor> {
    const OP: &str = "floor_divide";
    let y = no_grad(|| {
        let (rest, rounded_up) = truncated_rest(OP, a, &b)?;
        let quotient = map(OP, MapOp::Div, &[a.sub(rest)?.into(), b.clone()], None)?.sub(rounded_up)?;
        if !quotient.dtype().is_float() {
            return Ok(quotient);
        }
        // Without a rest, as when the divisor is zero, the plain quotient is the answer.
        quotient.round()?.where_(&quotient.isfinite()?, a.div(&b)?)
    });
    let rules = Rules::default().on(a, |g| flat(g, g)).on_operand(&b, |g| flat(g, g));
    Ok(rules.attach(y?.to(promoted(a, &b))?))
}

/// The gradient of a step function.
fn flat(_: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    gradient.device().zeros(gradient.shape())
}
