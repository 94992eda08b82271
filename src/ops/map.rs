//! Launches the elementwise kernel, with broadcasting and promotion.

use crate::base::layout::broadcast;
use crate::base::{DType, Error, Result};
use crate::kernels::{Call, MapOp, Walk};
use crate::tensor::{Rules, Tensor};

/// An op's other side: a tensor, which broadcasts, or a plain number, which never promotes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Operand {
    /// A tensor.
    Tensor(Tensor),
    /// A number.
    Number(f64),
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        Self::Tensor(tensor.clone())
    }
}

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<&Operand> for Operand {
    fn from(operand: &Self) -> Self {
        operand.clone()
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl From<$type> for Operand {
            fn from(number: $type) -> Self {
                Self::Number(number.into())
            }
        }
    )*};
}
numbers!(f64, f32, i32, u32);

impl Operand {
    pub(super) fn tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            Self::Number(_) => None,
        }
    }
}

impl Rules {
    /// As `on`, for an operand that may be a number.
    pub(super) fn on_operand(
        self,
        input: &Operand,
        rule: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        match input {
            Operand::Tensor(tensor) => self.on(tensor, rule),
            Operand::Number(_) => self,
        }
    }
}

/// `function` of up to three operands, at least one a tensor, outside the graph. The result is of `dtype`, or
/// else of the type that the op gives.
pub(super) fn map(
    op: &'static str,
    function: MapOp,
    operands: &[Operand],
    dtype: Option<DType>,
) -> Result<Tensor> {
    use MapOp::{Eq, IsFinite, IsNan, Le, Lt, Ne, Where};
    let tensors = || operands.iter().filter_map(Operand::tensor);
    let first = tensors().next().expect("an op is a method of one of its operands");
    let shape = tensors().try_fold(Vec::new(), |shape, tensor| broadcast(op, &shape, tensor.shape()))?;
    let promoted = tensors().map(Tensor::dtype).fold(DType::U32, DType::promote);
    let compares = matches!(function, Eq | Ne | Lt | Le);
    let whole = |operand: &Operand| !matches!(*operand, Operand::Number(n) if f64::from(n as u32) != n);
    let integers = !promoted.is_float() && (compares || function == Where) && operands.iter().all(whole);
    let dtype = match dtype {
        Some(dtype) => dtype,
        None if compares || integers || matches!(function, IsNan | IsFinite) => DType::U32,
        None if promoted.is_float() => promoted,
        None => return Err(Error::dtype(op, "bf16, f16 or f32 (cast with `to`)", promoted)),
    };

    let y = Tensor::empty(op, first.home(), &shape, dtype)?;
    let inputs: [_; 3] = std::array::from_fn(|i| operands.get(i).and_then(Operand::tensor));
    let layouts = inputs.map(|input| input.map(|tensor| tensor.layout().expanded(&shape)));
    let mut walk = Walk::new(&shape, layouts.each_ref().map(Option::as_ref));
    walk.integers = integers.into();
    for (bits, operand) in walk.scalars.iter_mut().zip(operands) {
        *bits = match *operand {
            Operand::Number(n) if integers => n as u32,
            // As in PyTorch, a stored 0.1 equals 0.1.
            Operand::Number(n) if compares && promoted.is_float() => promoted.round(n as f32).to_bits(),
            Operand::Number(n) => (n as f32).to_bits(),
            Operand::Tensor(_) => 0,
        };
    }
    let [a, b, c] = inputs;
    Tensor::launch(op, Call::Map { op: function, p: walk, a, b, c, y: &y })?;
    Ok(y)
}

/// The rule of an op that passes its gradient on as it is.
pub(super) fn unchanged(gradient: &Tensor) -> Result<Tensor> {
    Ok(gradient.clone())
}

impl Tensor {
    /// A function of one tensor. `slope` gets the input and the output's gradient.
    pub(super) fn unary(
        &self,
        op: &'static str,
        function: MapOp,
        slope: fn(&Self, &Self) -> Result<Self>,
    ) -> Result<Self> {
        let x = self.clone();
        Ok(map(op, function, &[self.into()], None)?.with_rule(self, move |gradient| slope(&x, gradient)))
    }

    /// `function` of this tensor, left in f32, for gradient rules.
    pub(super) fn wide(&self, function: MapOp) -> Result<Self> {
        map("backward", function, &[self.into()], Some(DType::F32))
    }
}
