//! Launches the elementwise kernel, with broadcasting and promotion.

use smallvec::SmallVec;

use crate::base::layout::{Layout, broadcast};
use crate::base::{DType, Error, Result};
use crate::kernels::{Formula, MapOp, Source, Term, Walk};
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
    let tensors = || operands.iter().filter_map(Operand::tensor);
    let first = tensors().next().expect("an op is a method of one of its operands");
    let shape = tensors().try_fold(Vec::new(), |shape, tensor| broadcast(op, &shape, tensor.shape()))?;
    let promoted = tensors().map(Tensor::dtype).fold(DType::U32, DType::promote);
    let holds = |domain: &DType| {
        let numbers_fit =
            operands.iter().all(|x| !matches!(*x, Operand::Number(n) if domain.bits_of(n).is_none()));
        function.works_in(*domain) && numbers_fit
    };
    let integers = match dtype {
        _ if promoted.is_float() => None,
        Some(dtype) if dtype.is_float() => None,
        _ => [promoted, DType::I32].into_iter().find(holds),
    };
    let dtype = match (dtype, integers) {
        (Some(dtype), _) => dtype,
        _ if function.is_predicate() => DType::U32,
        (_, Some(domain)) => domain,
        _ if promoted.is_float() => promoted,
        _ => return Err(Error::dtype(op, "bf16, f16 or f32 (cast with `to`)", promoted)),
    };

    let y = Tensor::empty(op, first.home(), &shape, dtype)?;
    let inputs: SmallVec<[_; 3]> = tensors().collect();
    let layouts: SmallVec<[Layout; 3]> = tensors().map(|tensor| tensor.layout().expanded(&shape)).collect();
    let mut walk = Walk::filling(&layouts, y.layout());
    let mut term =
        Term { op: function, domain: integers.unwrap_or(DType::F32), dtype: y.dtype(), sources: [None; 3] };
    let mut next_input = 0..;
    for (i, operand) in operands.iter().enumerate() {
        let Operand::Number(number) = *operand else {
            term.sources[i] = next_input.next().map(Source::Input);
            continue;
        };
        // As in PyTorch, a stored 0.1 equals 0.1.
        let is_rounded = function.is_predicate() && promoted.is_float();
        let number = if is_rounded { promoted.round(number as f32).into() } else { number };
        walk.numbers[i] = term.domain.bits_of(number).expect("the domain was chosen to hold it");
        term.sources[i] = Some(Source::Number(i as u8));
    }
    y.compute(op, Formula::of(term), walk, &inputs)?;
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
