//! Runs the crate's ops by name: those of every binding, and a few inner ones that PyTorch's autograd asks for.

use std::sync::Arc;

use super::array::Content;
use super::node::{Node, State};
use super::{Array, Arrays};
use crate::base::layout::{Layout, checked_len, resolve_axis};
use crate::base::{DType, Error, Result};
use crate::bindings::{self, Argument, Value, ops};
use crate::kernels::CombineOp;
use crate::ops::{Axes, Interpolation};
use crate::tensor::Tensor;

impl Argument for CombineOp {
    fn expected() -> String {
        format!("one of {}", Self::NAMES.join(", "))
    }

    fn read(value: &Value) -> Option<Self> {
        let Value::Text(name) = value else { return None };
        Self::ALL.iter().copied().find(|op| op.name() == name)
    }
}

ops! {
    INNER(x: Tensor, rest) -> Tensor {
        "softmax_grad"(g: Tensor, axis: isize, log: bool, dtype: DType) =>
            x.softmax_grad(&g, resolve_axis("softmax", axis, x.dim())?, log, dtype),
        "layer_norm_grad"(g: Tensor, weight: Option<Tensor>, factors: Tensor) =>
            x.layer_norm_grad(&g, weight.as_ref(), &factors),
        "conv2d_weight"(weight: Tensor, g: Tensor) => x.conv2d_weight(&weight, &g, &rest.options()?),
        "scatter_with"(function: CombineOp, axis: isize, indices: Tensor, values: Tensor) =>
            x.scatter_with("scatter", function, axis, &indices, &values),
        "scan"(function: CombineOp, axis: isize) => x.scan("scan", function, resolve_axis("scan", axis, x.dim())?),
        "product"(axes: Axes) => x.reduced("prod", &axes, &|x, axis| x.combined("prod", CombineOp::Product, axis)),
        "interpolate_by"(size: Vec<usize>, factors: Vec<Option<f64>>, mode: Interpolation, align_corners: bool) =>
            x.interpolate_by(&size, &factors, mode, align_corners),
    }
}

ops! {
    INNER_LISTS(x: Tensor, rest) -> Vec<Tensor> {
        "layer_norm_with_stats"(weight: Option<Tensor>, bias: Option<Tensor>, eps: f64) =>
            x.layer_norm_with_stats(weight.as_ref(), bias.as_ref(), eps),
    }
}

fn apply(name: &str, arguments: Vec<Value>) -> Result<Tensor> {
    match INNER.iter().any(|op| op.0 == name) {
        true => bindings::run(INNER, name, arguments),
        false => bindings::apply(name, arguments),
    }
}

impl Arrays {
    /// The result of the op `name`, as `dtype`.
    pub fn call(&self, name: &str, arguments: Vec<Value>, dtype: DType) -> Result<Array> {
        self.adopt(&apply(name, arguments)?, dtype)
    }

    /// The results of the op `name`, which gives several.
    pub fn call_for_list(&self, name: &str, arguments: Vec<Value>) -> Result<Vec<Tensor>> {
        match INNER_LISTS.iter().any(|op| op.0 == name) {
            true => bindings::run(INNER_LISTS, name, arguments),
            false => bindings::apply_for_list(name, arguments),
        }
    }

    /// As `call`, for an op that runs only if its result, which is given `shape`, is ever read.
    pub fn call_later(
        &self,
        name: String,
        arguments: Vec<Value>,
        shape: &[usize],
        dtype: DType,
    ) -> Result<Array> {
        checked_len("call", shape)?;
        let own_shape = shape.to_vec();
        let compute =
            move || apply(&name, arguments.clone())?.to(dtype)?.reshape(&own_shape)?.compact("call");
        let node = Node::new(self.device.stored(dtype), shape, State::Later(Arc::new(compute)));
        Ok(Array::holding(Content::Node(node), dtype, Layout::contiguous(shape)))
    }

    /// Runs the op `name` again, and gives the f32 gradients of the arguments at `places`, if `g` is its result's.
    pub fn gradients(
        &self,
        name: &str,
        mut arguments: Vec<Value>,
        places: &[usize],
        g: &Tensor,
    ) -> Result<Vec<Tensor>> {
        let mut leaves = Vec::new();
        for &place in places {
            let Some(Value::Tensor(tensor)) = arguments.get_mut(place) else {
                return Err(Error::argument("gradients", "the place of a tensor", place));
            };
            *tensor = tensor.detach().into_leaf();
            leaves.push(tensor.clone());
        }
        let y = apply(name, arguments)?;
        if y.shape() != g.shape() {
            return Err(g.wrong_shape("gradients", format!("a gradient {:?}", y.shape())));
        }
        let found = y.propagate(g.to(DType::F32)?)?;
        leaves.iter().map(|leaf| found.get(leaf).cloned()).collect()
    }
}
