//! Every op that gives a tensor, by its name in Rust.

use super::Value;
use super::arguments::{Argument, Arguments, Bound};
use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::ops::{Gelu, Operand};
use crate::tensor::Tensor;

/// An op's name, and what runs it on its subject and the rest of its arguments.
type Op<T> = (&'static str, fn(&T, &mut Arguments) -> Result<Tensor>);

/// Declares a table of ops, each of which reads its arguments in order, by their types. Errors give the
/// arguments' names.
macro_rules! ops {
    ($table:ident($subject:ident: $type:ty, $rest:ident) {
        $($name:literal ($($argument:ident: $kind:ty),*) => $call:expr,)*
    }) => {
        #[allow(unused_variables, reason = "some ops have no more arguments")]
        const $table: &[Op<$type>] = &[$(($name, |$subject, $rest| {
            $(let $argument: $kind = $rest.next(stringify!($argument))?;)*
            $call
        })),*];
    };
}

fn run<T: Argument>(table: &[Op<T>], name: &str, arguments: Vec<Value>) -> Result<Tensor> {
    let &(name, op) =
        table.iter().find(|op| op.0 == name).ok_or_else(|| Error::argument("call", "an op", name))?;
    let mut rest = Arguments::new(name, arguments);
    op(&rest.next("this")?, &mut rest)
}

/// Runs a method of the tensor that is the first argument.
pub fn apply(op: &str, arguments: Vec<Value>) -> Result<Tensor> {
    run(METHODS, op, arguments)
}

/// Makes a tensor on the device that is the first argument.
pub fn create(op: &str, arguments: Vec<Value>) -> Result<Tensor> {
    run(MAKERS, op, arguments)
}

type Axis = Option<isize>;

/// `reduced`, a reduction of `x` along `axis`. With `keepdim`, each reduced axis comes back with length one.
fn kept(x: &Tensor, axis: Axis, keepdim: bool, reduced: Tensor) -> Result<Tensor> {
    match axis {
        _ if !keepdim => Ok(reduced),
        Some(axis) => reduced.unsqueeze(axis),
        None => reduced.reshape(&vec![1; x.dim()]),
    }
}

ops! {
    METHODS(x: Tensor, rest) {
        "add"(other: Operand) => x.add(other),
        "sub"(other: Operand) => x.sub(other),
        "mul"(other: Operand) => x.mul(other),
        "div"(other: Operand) => x.div(other),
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

        "sum"(axis: Axis, keepdim: bool) => kept(x, axis, keepdim, x.sum(axis)?),
        "mean"(axis: Axis, keepdim: bool) => kept(x, axis, keepdim, x.mean(axis)?),
        "var"(axis: Axis, keepdim: bool, correction: usize) => kept(x, axis, keepdim, x.var(axis, correction)?),
        "max"(axis: Axis, keepdim: bool) => kept(x, axis, keepdim, x.max(axis)?),
        "min"(axis: Axis, keepdim: bool) => kept(x, axis, keepdim, x.min(axis)?),
        "argmax"(axis: Axis, keepdim: bool) => kept(x, axis, keepdim, x.argmax(axis)?),
        "argmin"(axis: Axis, keepdim: bool) => kept(x, axis, keepdim, x.argmin(axis)?),

        "matmul"(other: Tensor) => x.matmul(&other),
        "linear"(weight: Tensor, bias: Option<Tensor>) => x.linear(&weight, bias.as_ref()),
        "softmax"(axis: isize) => x.softmax(axis),
        "log_softmax"(axis: isize) => x.log_softmax(axis),
        "cross_entropy"(labels: Tensor, ignore_index: Option<u32>) => x.cross_entropy(&labels, ignore_index),
        "rms_norm"(weight: Tensor, eps: f64) => x.rms_norm(&weight, eps),
        "layer_norm"(weight: Option<Tensor>, bias: Option<Tensor>, eps: f64) =>
            x.layer_norm(weight.as_ref(), bias.as_ref(), eps),
        "scaled_dot_product_attention"(keys: Tensor, values: Tensor, mask: Option<Tensor>) =>
            x.scaled_dot_product_attention(&keys, &values, mask.as_ref(), &rest.options()?),
        "rope"(cos: Tensor, sin: Tensor) => x.rope(&cos, &sin),
        "conv2d"(weight: Tensor, bias: Option<Tensor>) => x.conv2d(&weight, bias.as_ref(), &rest.options()?),
        "max_pool2d"(size: [usize; 2]) => x.max_pool2d(size, &rest.options()?),
        "avg_pool2d"(size: [usize; 2]) => x.avg_pool2d(size, &rest.options()?),

        "index_select"(axis: isize, indices: Tensor) => x.index_select(axis, &indices),
        "embedding"(ids: Tensor) => x.embedding(&ids),
        "gather"(axis: isize, indices: Tensor) => x.gather(axis, &indices),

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
        "cat"(others: Vec<Tensor>, axis: isize) => x.cat(&others.iter().collect::<Vec<_>>(), axis),

        "with_grad"() => x.with_grad(),
        "detach"() => Ok(x.detach()),
    }
}

ops! {
    MAKERS(device: Device, rest) {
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

/// The one op that gives two tensors.
pub fn rope_tables(arguments: Vec<Value>) -> Result<(Tensor, Tensor)> {
    let mut rest = Arguments::new("rope_tables", arguments);
    let device: Device = rest.next("this")?;
    let positions: Vec<u32> = rest.next("positions")?;
    device.rope_tables(&positions, rest.next("head_dim")?, rest.next("theta")?)
}
