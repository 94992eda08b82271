//! Writes through views, and joins arrays by writing into a new one.

use std::sync::Arc;

use super::array::Content;
use super::fusion::Fusion;
use super::node::{Node, State};
use super::{Array, Arrays, Input};
use crate::base::layout::{Layout, broadcast, resolve_axis};
use crate::base::{DType, Error, Result, lock};
use crate::kernels::MapOp;
use crate::tensor::Tensor;

const OP: &str = "copy";

impl Input {
    /// What it is read as, on its way to `dtype`.
    fn domain(&self, dtype: DType) -> DType {
        match self {
            Self::Array(array) => array.dtype().domain(),
            Self::Number(_) => dtype.domain(),
        }
    }
}

impl Arrays {
    /// Overwrites `target` with `source`, which is broadcast and cast. The two may overlap.
    pub fn assign(&self, target: &Array, source: Input) -> Result<()> {
        if let Input::Array(array) = &source
            && broadcast(OP, target.shape(), array.shape())? != target.shape()
        {
            return Err(Error::shape(
                OP,
                format!("values for {:?}", target.shape()),
                format!("{:?}", array.shape()),
            ));
        }
        if target.layout.repeats() {
            return Err(Error::argument(OP, "a target with a place for each value", "an expanded view"));
        }
        match target.whole_order() {
            _ if target.layout.len() == 0 => Ok(()),
            Some(order) => self.replace(target, source, &order),
            None => self.write_part(target, source),
        }
    }

    /// Gives the target's memory another node.
    fn replace(&self, target: &Array, source: Input, order: &[usize]) -> Result<()> {
        let lies_alike = |array: &Array| {
            array.dtype() == target.dtype()
                && array.shape() == target.shape()
                && array.whole_order().as_deref() == Some(order)
        };
        let content = match source {
            Input::Array(array) if lies_alike(&array) => array.content(),
            source => {
                let domain = source.domain(target.dtype());
                Content::Node(self.waiting_node(
                    MapOp::Copy,
                    domain,
                    target.dtype(),
                    &[source],
                    target.shape(),
                    order,
                )?)
            }
        };
        // What has been stored once, such as a weight, is kept up to date. Waiting, it would hold its old buffer too.
        if let (Content::Node(old), Content::Node(new)) = (target.content(), &content)
            && old.recipe().is_none()
        {
            new.tensor(&self.device)?;
        }
        *lock(&target.memory.content) = content;
        Ok(())
    }

    fn write_part(&self, target: &Array, mut source: Input) -> Result<()> {
        if let Input::Array(array) = &source
            && Arc::ptr_eq(&array.memory, &target.memory)
        {
            source = Input::Array(self.cast(array.clone(), array.dtype())?);
        }
        if self.unshared(target)?.is_none() {
            // What waits to read the old values does so now, which is less work than copying them all.
            self.settle()?;
        }
        let buffer = match self.unshared(target)? {
            Some(buffer) => buffer,
            None => {
                let copy = target.view()?.node.tensor(&self.device)?.copied(OP, target.dtype())?;
                *lock(&target.memory.content) = Content::Node(Node::known(copy.clone()));
                copy
            }
        };
        self.write_into(&buffer.view(target.layout.clone()), source)
    }

    /// The buffer of the array's memory, if nothing else reads it.
    fn unshared(&self, array: &Array) -> Result<Option<Tensor>> {
        let node = array.view()?.node;
        node.tensor(&self.device)?;
        Ok(match &*lock(&node.state) {
            // The memory holds the node, and so does this function.
            State::Known(tensor) if Arc::strong_count(&node) == 2 && tensor.is_unshared() => {
                Some(tensor.clone())
            }
            _ => None,
        })
    }

    /// Computes `source` straight into a view of a buffer that it does not read.
    fn write_into(&self, y: &Tensor, source: Input) -> Result<()> {
        let order: Vec<_> = (0..y.dim()).collect();
        let recipe = self.recipe(MapOp::Copy, source.domain(y.dtype()), &[source], y.shape(), &order)?;
        Fusion::of(&self.device, &recipe, y.shape(), y.dtype())?.overwrite(y)
    }

    /// Joins `parts`, of which there is at least one, along `axis`.
    pub fn cat(&self, parts: &[Array], axis: isize, dtype: DType) -> Result<Array> {
        const OP: &str = "cat";
        let mut shape =
            parts.first().ok_or_else(|| Error::argument(OP, "an array", "none"))?.shape().to_vec();
        let axis = resolve_axis(OP, axis, shape.len())?;
        let others = |shape: &[usize]| [&shape[..axis], &shape[axis + 1..]].concat();
        if let Some(part) = parts
            .iter()
            .find(|part| part.shape().len() != shape.len() || others(part.shape()) != others(&shape))
        {
            return Err(Error::shape(
                OP,
                format!("{shape:?} but for axis {axis}"),
                format!("{:?}", part.shape()),
            ));
        }
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
        let y = Tensor::empty(OP, &self.device, &shape, dtype)?;
        let mut start = 0;
        for part in parts {
            let len = part.shape()[axis];
            self.write_into(&y.narrow(axis, start, len), Input::Array(part.clone()))?;
            start += len;
        }
        Ok(Array::holding(Content::Node(Node::known(y)), dtype, Layout::contiguous(&shape)))
    }
}
