//! Elementwise ops, which wait to be fused.

use std::sync::Arc;

use super::array::{Content, memory_order};
use super::node::{Node, Operand, Recipe, State, View};
use super::{Array, Arrays};
use crate::base::layout::{Layout, broadcast};
use crate::base::{DType, Error, Result};
use crate::kernels::MapOp;

const OP: &str = "map";

/// An operand of an elementwise op.
#[derive(Clone)]
pub enum Input {
    /// It broadcasts.
    Array(Array),
    /// It is rounded to f32, or must fit the integers that the op computes in.
    Number(f64),
}

impl Input {
    fn array(&self) -> Option<&Array> {
        match self {
            Self::Array(array) => Some(array),
            Self::Number(_) => None,
        }
    }
}

impl Arrays {
    /// The op of this name, such as `Add`, computed in `domain` and cast to `dtype`. As in PyTorch, the result's
    /// axes lie in memory as its first whole operand's do.
    pub fn map(&self, name: &str, domain: DType, dtype: DType, inputs: &[Input]) -> Result<Array> {
        let mut arrays = inputs.iter().filter_map(Input::array);
        let shape = arrays.try_fold(Vec::new(), |shape, array| broadcast(OP, &shape, array.shape()))?;
        self.map_to(&shape, name, domain, dtype, inputs)
    }

    /// A copy in `dtype`.
    pub fn cast(&self, array: Array, dtype: DType) -> Result<Array> {
        if let (Content::Blocks(blocks), Some(_)) = (array.content(), array.whole_order()) {
            return Ok(Array::holding(Content::Blocks(blocks.cast(dtype)?), dtype, array.layout));
        }
        self.map("Copy", array.dtype().domain(), dtype, &[Input::Array(array)])
    }

    /// `map`, for inputs that broadcast to `shape`.
    pub(super) fn map_to(
        &self,
        shape: &[usize],
        name: &str,
        domain: DType,
        dtype: DType,
        inputs: &[Input],
    ) -> Result<Array> {
        let op = MapOp::ALL
            .iter()
            .find(|op| op.name() == name && op.works_in(domain) && op.arity() == inputs.len());
        let &op =
            op.ok_or_else(|| Error::argument(OP, format!("an op on {} of {domain}", inputs.len()), name))?;
        let mut layouts = inputs.iter().filter_map(Input::array).map(|array| &array.layout);
        let leader = layouts.find(|layout| layout.shape[..] == *shape && !layout.repeats());
        let order = leader.map_or_else(|| (0..shape.len()).collect(), memory_order);
        let node = self.waiting_node(op, domain, dtype, inputs, shape, &order)?;
        let layout = node.layout.unpermuted(&order);
        Ok(Array::holding(Content::Node(node), dtype, layout))
    }

    /// A node for the results, whose axes are those of `shape` in `order`.
    pub(super) fn waiting_node(
        &self,
        op: MapOp,
        domain: DType,
        dtype: DType,
        inputs: &[Input],
        shape: &[usize],
        order: &[usize],
    ) -> Result<Arc<Node>> {
        let dtype = self.device.stored(dtype);
        self.device.check_tensor(OP, shape, dtype)?;
        let in_order = Layout::contiguous(shape).permuted(order);
        self.check_room((in_order.len() * dtype.size()) as u64)?;
        let recipe = self.recipe(op, domain, inputs, shape, order)?;
        let node = Node::new(dtype, &in_order.shape, State::Waiting(Arc::new(recipe)));
        self.keep_waiting(&node)?;
        Ok(node)
    }

    pub(super) fn recipe(
        &self,
        op: MapOp,
        domain: DType,
        inputs: &[Input],
        shape: &[usize],
        order: &[usize],
    ) -> Result<Recipe> {
        let operand = |input: &Input| match input {
            Input::Number(number) => match domain.bits_of(*number) {
                Some(bits) => Ok(Operand::Number(bits)),
                None => Err(Error::argument(OP, format!("a number that fits {domain}"), number)),
            },
            Input::Array(array) => {
                let View { node, layout } = array.view()?;
                Ok(Operand::View(View { node, layout: layout.expanded(shape).permuted(order) }))
            }
        };
        Recipe::new(&self.device, op, domain, inputs.iter().map(operand).collect::<Result<_>>()?)
    }
}
