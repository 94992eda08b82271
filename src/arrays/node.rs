//! Values that never change, and that may not have been computed yet.

use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::fusion::Fusion;
use crate::base::layout::Layout;
use crate::base::{DType, Result, lock};
use crate::device::Device;
use crate::kernels::{MAP_INPUTS, MAP_NUMBERS, MAP_TERMS, MapOp};
use crate::tensor::Tensor;

pub(super) struct Node {
    /// As the device stores it.
    pub dtype: DType,
    /// Contiguous.
    pub layout: Layout,
    pub state: Mutex<State>,
}

#[derive(Clone)]
pub(super) enum State {
    /// Contiguous, from the start of its buffer.
    Known(Tensor),
    Waiting(Arc<Recipe>),
    /// Any other op, whose result is seldom needed.
    Later(Arc<dyn Fn() -> Result<Tensor> + Send + Sync>),
}

/// An elementwise op, with its operands in the shape of its node.
pub(super) struct Recipe {
    pub op: MapOp,
    pub domain: DType,
    pub operands: SmallVec<[Operand; 3]>,
    /// The most that it takes of a formula, with all that waits below it.
    pub size: Size,
    /// Whether some kernel has computed it on the way to another result.
    pub was_fused: std::sync::atomic::AtomicBool,
}

pub(super) enum Operand {
    /// Bits of the recipe's domain.
    Number(u32),
    View(View),
}

#[derive(Clone)]
pub(super) struct View {
    pub node: Arc<Node>,
    pub layout: Layout,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub terms: usize,
    pub inputs: usize,
    numbers: usize,
}

impl Operand {
    fn size(&self) -> Size {
        match self {
            Self::Number(_) => Size { numbers: 1, ..Size::default() },
            // A node can be computed at any time, and is then an input.
            Self::View(view) => {
                let size = view.node.recipe().map_or_else(Size::default, |recipe| recipe.size);
                Size { inputs: size.inputs.max(1), ..size }
            }
        }
    }
}

impl Recipe {
    /// Computes the largest operands now, until the rest fit one formula.
    pub fn new(device: &Device, op: MapOp, domain: DType, operands: SmallVec<[Operand; 3]>) -> Result<Self> {
        loop {
            let mut size = Size { terms: 1, ..Size::default() };
            for part in operands.iter().map(Operand::size) {
                size.terms += part.terms;
                size.inputs += part.inputs;
                size.numbers += part.numbers;
            }
            if size.terms <= MAP_TERMS && size.inputs <= MAP_INPUTS && size.numbers <= MAP_NUMBERS {
                return Ok(Self { op, domain, operands, size, was_fused: false.into() });
            }
            if let Some(Operand::View(view)) = operands.iter().max_by_key(|operand| operand.size().terms) {
                view.node.tensor(device)?;
            }
        }
    }
}

impl Node {
    pub fn new(dtype: DType, shape: &[usize], state: State) -> Arc<Self> {
        Arc::new(Self { dtype, layout: Layout::contiguous(shape), state: Mutex::new(state) })
    }

    /// For a contiguous tensor.
    pub fn known(tensor: Tensor) -> Arc<Self> {
        Self::new(tensor.dtype(), &tensor.layout().shape.clone(), State::Known(tensor))
    }

    pub fn recipe(&self) -> Option<Arc<Recipe>> {
        match &*lock(&self.state) {
            State::Waiting(recipe) => Some(recipe.clone()),
            _ => None,
        }
    }

    /// The values, which are computed now if they have not been.
    pub fn tensor(&self, device: &Device) -> Result<Tensor> {
        let state = lock(&self.state).clone();
        let tensor = match state {
            State::Known(tensor) => return Ok(tensor),
            State::Later(compute) => compute()?,
            State::Waiting(recipe) => {
                let fusion = Fusion::of(device, &recipe, &self.layout.shape, self.dtype)?;
                let y = Tensor::empty("map", device, &self.layout.shape, self.dtype)?;
                fusion.fill(&y)?;
                y
            }
        };
        *lock(&self.state) = State::Known(tensor.clone());
        Ok(tensor)
    }

    /// For each axis of `layout`, a view of this node, which of the node's own it runs along, if any. `None` if the
    /// view slices or reshapes.
    pub fn axes_of(&self, layout: &Layout) -> Option<SmallVec<[Option<usize>; 4]>> {
        let own = &self.layout;
        let find = |(&len, &stride): (&usize, &usize)| match (len, stride) {
            (1, _) | (_, 0) => Some(None),
            _ => (0..own.shape.len())
                .find(|&axis| (own.shape[axis], own.strides[axis]) == (len, stride))
                .map(Some),
        };
        layout
            .shape
            .iter()
            .zip(&layout.strides)
            .map(find)
            .collect::<Option<_>>()
            .filter(|_| layout.offset == 0)
    }
}

impl View {
    pub fn tensor(&self, device: &Device) -> Result<Tensor> {
        Ok(self.node.tensor(device)?.view(self.layout.clone()))
    }

    /// The view of `operand` that this one amounts to, if this is a view of its recipe's node along `axes`.
    pub fn through(layout: &Layout, axes: &[Option<usize>], operand: &Self) -> Self {
        let strides = axes.iter().map(|axis| axis.map_or(0, |axis| operand.layout.strides[axis])).collect();
        let layout = Layout { shape: layout.shape.clone(), strides, offset: operand.layout.offset };
        Self { node: operand.node.clone(), layout }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.node, &other.node) && self.layout == other.layout
    }
}
