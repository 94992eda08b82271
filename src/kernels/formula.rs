//! What one launch of `map` computes: a few elementwise ops, each on inputs, numbers and earlier results.

use super::{Call, MapOp, Walk};
use crate::base::DType;

/// The most tensors, numbers and terms in a formula.
pub(crate) const MAP_INPUTS: usize = 6;
#[cfg(not(target_arch = "wasm32"))]
pub(crate) const MAP_NUMBERS: usize = 8;
pub(crate) const MAP_TERMS: usize = 16;

/// Where an operand comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Input(u8),
    /// One of [`Walk::numbers`](super::Walk::numbers), whose bits are already of the term's domain.
    Number(u8),
    /// An earlier term's result.
    #[cfg_attr(target_arch = "wasm32", expect(dead_code, reason = "only the PyTorch device fuses"))]
    Term(u8),
}

/// One op. Its result is rounded whether it is stored or not, so fusing terms changes no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub op: MapOp,
    /// What the operands are cast to and the op computes in: f32, i32 or u32.
    pub domain: DType,
    /// What the result is cast to.
    pub dtype: DType,
    pub sources: [Option<Source>; 3],
}

impl Term {
    /// The type that the op itself gives. Zero and one are the same bits in both integer types.
    pub fn gives(&self) -> DType {
        match self.op.is_predicate() {
            true if self.dtype.is_float() => DType::U32,
            true => self.dtype,
            false => self.domain,
        }
    }
}

/// Terms in the order in which they are computed. The last one's result is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Formula([Option<Term>; MAP_TERMS]);

impl Formula {
    pub fn of(term: Term) -> Self {
        let mut formula = Self::default();
        formula.0[0] = Some(term);
        formula
    }

    /// The first input, which is of type `from`, as `to`.
    pub fn cast(from: DType, to: DType) -> Self {
        let sources = [Some(Source::Input(0)), None, None];
        Self::of(Term { op: MapOp::Copy, domain: from.domain(), dtype: to, sources })
    }

    /// Adds a term, if there is room.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn push(&mut self, term: Term) -> Option<Source> {
        let place = self.0.iter().position(Option::is_none)?;
        self.0[place] = Some(term);
        Some(Source::Term(place as u8))
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.0.iter().map_while(Option::as_ref)
    }

    /// Its term, if it has just one.
    pub fn only(&self) -> Option<&Term> {
        self.0[0].as_ref().filter(|_| self.0[1].is_none())
    }

    /// Whether it gives its first input, of type `dtype`, bit for bit.
    pub fn is_move_of(&self, dtype: DType) -> bool {
        *self == Self::cast(dtype, dtype)
    }

    /// The type of the values from `source`, given that of each input. A number has none.
    pub fn type_of(&self, source: Source, inputs: impl Fn(usize) -> DType) -> Option<DType> {
        match source {
            Source::Input(input) => Some(inputs(input.into())),
            Source::Number(_) => None,
            Source::Term(term) => self.0[usize::from(term)].map(|term| term.dtype),
        }
    }

    /// Whether an integer can overflow in it, or be divided by zero.
    pub fn can_fail(&self) -> bool {
        self.terms()
            .any(|term| term.domain == DType::I32 || term.gives() != term.dtype && term.dtype == DType::I32)
    }
}

impl<T: Copy> Call<T> {
    /// A call of `map`, whose inputs fill its slots in order.
    pub fn map(formula: Formula, p: Walk, inputs: &[T], y: T) -> Self {
        let [x0, x1, x2, x3, x4, x5] = std::array::from_fn(|i| inputs.get(i).copied());
        Self::Map { formula, p, x0, x1, x2, x3, x4, x5, y }
    }
}

impl MapOp {
    /// Whether it gives zero or one.
    pub fn is_predicate(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::IsNan | Self::IsFinite)
    }

    /// How many operands it takes.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn arity(self) -> usize {
        use MapOp::*;
        match self {
            MulAdd | Clamp | Where | Softmax | LogSoftmax => 3,
            Add | Sub | Mul | Div | Pow | Maximum | Minimum | Rem | And | Or | Xor | CopySign | Atan2 => 2,
            Eq | Ne | Lt | Le | Swiglu | TanhGrad | SigmoidGrad | SiluGrad | GeluGrad | GeluTanhGrad => 2,
            _ => 1,
        }
    }

    /// Whether it can compute in `domain`.
    pub fn works_in(self, domain: DType) -> bool {
        use MapOp::*;
        match self {
            Copy | Where | Eq | Ne | Lt | Le => true,
            And | Or | Xor => !domain.is_float(),
            Add | Sub | Mul | Div | Rem | Pow | Maximum | Minimum | Clamp | Neg | Abs | Sign => {
                domain != DType::U32
            }
            _ => domain.is_float(),
        }
    }
}
