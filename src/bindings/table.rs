//! Every op that gives tensors, by its name in Rust.

use super::Value;
use super::arguments::{Argument, Arguments, Bound, Label};
use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::ops::{Axes, Conv1dOptions, Conv2dOptions, Gelu, Interpolation, Operand, Padding};
use crate::tensor::Tensor;

/// An op's name, and what runs it on its subject and the rest of its arguments.
pub(crate) type Op<T, R> = (&'static str, fn(&T, &mut Arguments) -> Result<R>);

/// Declares a table of ops, each of which reads its arguments in order, by their types. Errors give the
/// arguments' names.
macro_rules! ops {
    ($table:ident($subject:ident: $type:ty, $rest:ident) -> $result:ty {
        $($name:literal ($($argument:ident: $kind:ty),*) => $call:expr,)*
    }) => {
        #[allow(unused_variables, reason = "some ops have no more arguments")]
        const $table: &[$crate::bindings::Op<$type, $result>] = &[$(($name, |$subject, $rest| {
            $(let $argument: $kind = $rest.next(stringify!($argument))?;)*
            $call
        })),*];
    };
}

#[cfg(not(target_arch = "wasm32"))]
pub(crate) use ops;

pub(crate) fn run<T: Argument, R>(table: &[Op<T, R>], name: &str, arguments: Vec<Value>) -> Result<R> {
    let &(name, op) =
        table.iter().find(|op| op.0 == name).ok_or_else(|| Error::argument("call", "an op", name))?;
    let mut rest = Arguments::new(name, arguments);
    op(&rest.next("this")?, &mut rest)
}

/// Runs a method of the tensor that is the first argument.
pub fn apply(op: &str, arguments: Vec<Value>) -> Result<Tensor> {
    run(METHODS, op, arguments)
}

/// As [`apply`], for the methods that give several tensors, or none.
pub fn apply_for_list(op: &str, arguments: Vec<Value>) -> Result<Vec<Tensor>> {
    run(LIST_METHODS, op, arguments)
}

/// Makes a tensor on the device that is the first argument.
pub fn create(op: &str, arguments: Vec<Value>) -> Result<Tensor> {
    run(MAKERS, op, arguments)
}

/// Runs a reduction of `x`. With `keepdim`, each reduced axis comes back with length one.
fn kept(
    x: &Tensor,
    axes: Axes,
    keepdim: bool,
    reduce: &dyn Fn(&Tensor, Axes) -> Result<Tensor>,
) -> Result<Tensor> {
    let reduced = reduce(x, axes.clone())?;
    if keepdim { reduced.reshape(&axes.shape_after("reduce", x.shape(), true)?) } else { Ok(reduced) }
}

/// A binding sends a signal's options as an image's, whose widths count.
fn for_signals(options: Conv2dOptions) -> Conv1dOptions {
    let Conv2dOptions { stride, padding, dilation, groups } = options;
    Conv1dOptions { stride: stride[1], padding: padding[1], dilation: dilation[1], groups }
}

fn borrowed(tensors: &[Tensor]) -> Vec<&Tensor> {
    tensors.iter().collect()
}

ops! {
    METHODS(x: Tensor, rest) -> Tensor {
        "add"(other: Operand) => x.add(other),
        "sub"(other: Operand) => x.sub(other),
        "mul"(other: Operand) => x.mul(other),
        "div"(other: Operand) => x.div(other),
        "remainder"(other: Operand) => x.remainder(other),
        "floor_divide"(other: Operand) => x.floor_divide(other),
        "pow"(exponent: Operand) => x.pow(exponent),
        "neg"() => x.neg(),
        "abs"() => x.abs(),
        "sign"() => x.sign(),
        "floor"() => x.floor(),
        "ceil"() => x.ceil(),
        "round"() => x.round(),
        "reciprocal"() => x.reciprocal(),
        "exp"() => x.exp(),
        "log"() => x.log(),
        "sqrt"() => x.sqrt(),
        "rsqrt"() => x.rsqrt(),
        "sin"() => x.sin(),
        "cos"() => x.cos(),

        "eq"(other: Operand) => x.eq(other),
        "ne"(other: Operand) => x.ne(other),
        "lt"(other: Operand) => x.lt(other),
        "le"(other: Operand) => x.le(other),
        "gt"(other: Operand) => x.gt(other),
        "ge"(other: Operand) => x.ge(other),
        "isnan"() => x.isnan(),
        "isfinite"() => x.isfinite(),
        "logical_and"(other: Tensor) => x.logical_and(&other),
        "logical_or"(other: Tensor) => x.logical_or(&other),
        "logical_xor"(other: Tensor) => x.logical_xor(&other),
        "logical_not"() => x.logical_not(),
        "where"(condition: Tensor, other: Operand) => x.where_(&condition, other),
        "masked_fill"(mask: Tensor, value: f64) => x.masked_fill(&mask, value),
        "maximum"(other: Operand) => x.maximum(other),
        "minimum"(other: Operand) => x.minimum(other),
        "clamp"(min: Option<f64>, max: Option<f64>) => x.clamp(min, max),

        "relu"() => x.relu(),
        "leaky_relu"(negative_slope: f64) => x.leaky_relu(negative_slope),
        "tanh"() => x.tanh(),
        "sigmoid"() => x.sigmoid(),
        "silu"() => x.silu(),
        "gelu"(approximate: Gelu) => x.gelu(approximate),
        "swiglu"(up: Tensor) => x.swiglu(&up),
        "dropout"(p: f64, seed: u64) => x.dropout(p, seed),

        "sum"(axis: Axes, keepdim: bool) => kept(x, axis, keepdim, &Tensor::sum),
        "mean"(axis: Axes, keepdim: bool) => kept(x, axis, keepdim, &Tensor::mean),
        "max"(axis: Axes, keepdim: bool) => kept(x, axis, keepdim, &Tensor::max),
        "min"(axis: Axes, keepdim: bool) => kept(x, axis, keepdim, &Tensor::min),
        "argmax"(axis: Axes, keepdim: bool) => kept(x, axis, keepdim, &Tensor::argmax),
        "argmin"(axis: Axes, keepdim: bool) => kept(x, axis, keepdim, &Tensor::argmin),
        "any"(axis: Axes, keepdim: bool) => kept(x, axis, keepdim, &Tensor::any),
        "all"(axis: Axes, keepdim: bool) => kept(x, axis, keepdim, &Tensor::all),
        "var"(axis: Axes, keepdim: bool, correction: usize) =>
            kept(x, axis, keepdim, &|x, axes| x.var(axes, correction)),
        "cumsum"(axis: isize) => x.cumsum(axis),

        "matmul"(other: Tensor) => x.matmul(&other),
        "linear"(weight: Tensor, bias: Option<Tensor>) => x.linear(&weight, bias.as_ref()),
        "softmax"(axis: isize) => x.softmax(axis),
        "log_softmax"(axis: isize) => x.log_softmax(axis),
        "cross_entropy"(labels: Tensor, ignore_index: Option<Label>) =>
            x.cross_entropy(&labels, ignore_index.map(|label| label.0)),
        "rms_norm"(weight: Tensor, eps: f64) => x.rms_norm(&weight, eps),
        "layer_norm"(weight: Option<Tensor>, bias: Option<Tensor>, eps: f64) =>
            x.layer_norm(weight.as_ref(), bias.as_ref(), eps),
        "group_norm"(groups: usize, weight: Option<Tensor>, bias: Option<Tensor>, eps: f64) =>
            x.group_norm(groups, weight.as_ref(), bias.as_ref(), eps),
        "scaled_dot_product_attention"(keys: Tensor, values: Tensor, mask: Option<Tensor>) =>
            x.scaled_dot_product_attention(&keys, &values, mask.as_ref(), &rest.options()?),
        "rope"(cos: Tensor, sin: Tensor) => x.rope(&cos, &sin),
        "conv2d"(weight: Tensor, bias: Option<Tensor>) => x.conv2d(&weight, bias.as_ref(), &rest.options()?),
        "conv1d"(weight: Tensor, bias: Option<Tensor>) =>
            x.conv1d(&weight, bias.as_ref(), &for_signals(rest.options()?)),
        "conv_transpose2d"(weight: Tensor, bias: Option<Tensor>, output_padding: [usize; 2]) =>
            x.conv_transpose2d(&weight, bias.as_ref(), output_padding, &rest.options()?),
        "conv_transpose1d"(weight: Tensor, bias: Option<Tensor>, output_padding: usize) =>
            x.conv_transpose1d(&weight, bias.as_ref(), output_padding, &for_signals(rest.options()?)),
        "interpolate"(size: Vec<usize>, mode: Interpolation, align_corners: bool) =>
            x.interpolate(&size, mode, align_corners),
        "max_pool2d"(size: [usize; 2]) => x.max_pool2d(size, &rest.options()?),
        "avg_pool2d"(size: [usize; 2]) => x.avg_pool2d(size, &rest.options()?),

        "index_select"(axis: isize, indices: Tensor) => x.index_select(axis, &indices),
        "embedding"(ids: Tensor) => x.embedding(&ids),
        "gather"(axis: isize, indices: Tensor) => x.gather(axis, &indices),
        "scatter"(axis: isize, indices: Tensor, values: Tensor) => x.scatter(axis, &indices, &values),
        "scatter_add"(axis: isize, indices: Tensor, values: Tensor) => x.scatter_add(axis, &indices, &values),
        "index_copy"(axis: isize, indices: Tensor, values: Tensor) => x.index_copy(axis, &indices, &values),
        "index_add"(axis: isize, indices: Tensor, values: Tensor) => x.index_add(axis, &indices, &values),
        "slice_scatter"(axis: isize, start: isize, values: Tensor) => x.slice_scatter(axis, start, &values),

        "to"(dtype: DType) => x.to(dtype),
        "contiguous"() => x.contiguous(),
        "reshape"(shape: Vec<isize>) => x.reshape(&shape),
        "flatten"(start: isize) => x.flatten(start),
        "unsqueeze"(axis: isize) => x.unsqueeze(axis),
        "squeeze"(axis: isize) => x.squeeze(axis),
        "expand"(shape: Vec<usize>) => x.expand(&shape),
        "transpose"(a: isize, b: isize) => x.transpose(a, b),
        "permute"(axes: Vec<isize>) => x.permute(&axes),
        "slice"(axis: isize, start: Bound, end: Bound) => x.slice(axis, start.0, end.0),
        "cat"(others: Vec<Tensor>, axis: isize) => x.cat(&borrowed(&others), axis),
        "stack"(others: Vec<Tensor>, axis: isize) => Tensor::stack(&[&[x], &*borrowed(&others)].concat(), axis),
        "pad"(widths: Vec<usize>, padding: Padding) => x.pad(&widths, padding),

        "with_grad"() => x.with_grad(),
        "detach"() => Ok(x.detach()),
    }
}

ops! {
    LIST_METHODS(x: Tensor, rest) -> Vec<Tensor> {
        "sort"(axis: isize, descending: bool) => x.sort(axis, descending).map(|y| vec![y.values, y.indices]),
        "topk"(k: usize, axis: isize) => x.topk(k, axis).map(|y| vec![y.values, y.indices]),
        "split"(size: usize, axis: isize) => x.split(size, axis),
        "batch_norm"(running: Option<[Tensor; 2]>, weight: Option<Tensor>, bias: Option<Tensor>, eps: f64) => {
            let y = x.batch_norm(running.as_ref().map(<[_; 2]>::each_ref), weight.as_ref(), bias.as_ref(), eps)?;
            Ok(vec![y.values, y.mean, y.variance])
        },
        "copy_from"(source: Tensor) => x.copy_from(&source).map(|()| Vec::new()),
    }
}

ops! {
    MAKERS(device: Device, rest) -> Tensor {
        "zeros"(dtype: DType, shape: Vec<usize>) => device.with_dtype(dtype).zeros(&shape),
        "ones"(dtype: DType, shape: Vec<usize>) => device.with_dtype(dtype).ones(&shape),
        "full"(dtype: DType, shape: Vec<usize>, value: f64) => device.with_dtype(dtype).full(&shape, value),
        "arange"(dtype: Option<DType>, start: f64, end: f64, step: f64) => match dtype {
            Some(dtype) => device.with_dtype(dtype).arange(start, end, step),
            None => device.arange(start, end, step),
        },
        "uniform"(dtype: DType, shape: Vec<usize>, low: f64, high: f64, seed: u64) =>
            device.with_dtype(dtype).uniform(&shape, low, high, seed),
        "normal"(dtype: DType, shape: Vec<usize>, mean: f64, std: f64, seed: u64) =>
            device.with_dtype(dtype).normal(&shape, mean, std, seed),
    }
}

/// The one op of a device that gives two tensors.
pub fn rope_tables(arguments: Vec<Value>) -> Result<(Tensor, Tensor)> {
    let mut rest = Arguments::new("rope_tables", arguments);
    let device: Device = rest.next("this")?;
    let positions: Vec<u32> = rest.next("positions")?;
    device.rope_tables(&positions, rest.next("head_dim")?, rest.next("theta")?)
}
