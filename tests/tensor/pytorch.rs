//! Every op's values and gradients against PyTorch in f64.

use brainfloat::{
    AttentionOptions, Axes, DType, Device, Interpolation, Operand, Padding, Pool2dOptions, Result, Tensor,
    checkpoint,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::common::{FLOATS, block_on, devices};
use crate::support::{Array, cases, compare, full, is_cpu};

#[derive(Deserialize)]
struct Case {
    op: String,
    args: Value,
    inputs: Vec<Array>,
    output: Array,
    gradients: Vec<Option<Array>>,
}

impl Case {
    fn arg<T: DeserializeOwned>(&self, name: &str) -> T {
        T::deserialize(&self.args[name]).unwrap()
    }

    /// A convolution's arguments, but for a transposed one's own.
    fn steps<T: DeserializeOwned>(&self) -> T {
        let mut args = self.args.clone();
        args.as_object_mut().unwrap().remove("outputPadding");
        T::deserialize(args).unwrap()
    }

    fn apply(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (x, rest) = (&inputs[0], &inputs[1..]);
        let operand = |i| rest.get(i).map_or_else(|| Operand::Number(self.arg("number")), Operand::from);
        let axis = || self.arg::<isize>("axis");
        let any_axis = || match self.args["axis"].is_array() {
            true => Axes::from(&self.arg::<Vec<isize>>("axis")[..]),
            false => self.arg::<Option<isize>>("axis").into(),
        };
        let pooling =
            || Pool2dOptions::default().stride(self.arg::<Option<_>>("stride")).padding(self.arg("padding"));
        match self.op.as_str() {
            "neg" => x.neg(),
            "abs" => x.abs(),
            "sign" => x.sign(),
            "floor" => x.floor(),
            "ceil" => x.ceil(),
            "round" => x.round(),
            "exp" => x.exp(),
            "log" => x.log(),
            "sqrt" => x.sqrt(),
            "rsqrt" => x.rsqrt(),
            "reciprocal" => x.reciprocal(),
            "sin" => x.sin(),
            "cos" => x.cos(),
            "tanh" => x.tanh(),
            "sigmoid" => x.sigmoid(),
            "relu" => x.relu(),
            "leaky_relu" => x.leaky_relu(self.arg("slope")),
            "silu" => x.silu(),
            "gelu" => x.gelu(self.arg("form")),
            "clamp" => x.clamp(self.arg::<Option<f64>>("min"), self.arg::<Option<f64>>("max")),
            "isnan" => x.isnan(),
            "isfinite" => x.isfinite(),

            "add" => x.add(operand(0)),
            "sub" => x.sub(operand(0)),
            "mul" => x.mul(operand(0)),
            "div" => x.div(operand(0)),
            "pow" => x.pow(operand(0)),
            "maximum" => x.maximum(operand(0)),
            "minimum" => x.minimum(operand(0)),
            "eq" => x.eq(operand(0)),
            "ne" => x.ne(operand(0)),
            "lt" => x.lt(operand(0)),
            "le" => x.le(operand(0)),
            "gt" => x.gt(operand(0)),
            "ge" => x.ge(operand(0)),
            "remainder" => x.remainder(operand(0)),
            "floor_divide" => x.floor_divide(operand(0)),
            "logical_and" => x.logical_and(&rest[0]),
            "logical_or" => x.logical_or(&rest[0]),
            "logical_xor" => x.logical_xor(&rest[0]),
            "logical_not" => x.logical_not(),
            "swiglu" => x.swiglu(&rest[0]),
            "where" => x.where_(&rest[0], operand(1)),
            "masked_fill" => x.masked_fill(&rest[0], self.arg("number")),

            "sum" => x.sum(any_axis()),
            "mean" => x.mean(any_axis()),
            "var" => x.var(any_axis(), self.arg("correction")),
            "max" => x.max(any_axis()),
            "min" => x.min(any_axis()),
            "argmax" => x.argmax(any_axis()),
            "argmin" => x.argmin(any_axis()),
            "any" => x.any(any_axis()),
            "all" => x.all(any_axis()),
            "cumsum" => x.cumsum(axis()),
            "sort" => Ok(x.sort(axis(), self.arg("descending"))?.values),
            "topk" => Ok(x.topk(self.arg("k"), axis())?.values),
            "softmax" => x.softmax(axis()),
            "log_softmax" => x.log_softmax(axis()),

            "contiguous" => x.contiguous(),
            "reshape" => x.reshape(&self.arg::<Vec<isize>>("shape")),
            "flatten" => x.flatten(axis()),
            "unsqueeze" => x.unsqueeze(axis()),
            "squeeze" => x.squeeze(axis()),
            "expand" => x.expand(&self.arg::<Vec<_>>("shape")),
            "transpose" => x.transpose(self.arg("a"), self.arg("b")),
            "permute" => x.permute(&self.arg::<Vec<_>>("axes")),
            "slice" => x.slice(axis(), self.arg("start"), self.arg("end")),
            "cat" => x.cat(&rest.iter().collect::<Vec<_>>(), axis()),
            "index_select" => x.index_select(axis(), &rest[0]),
            "gather" => x.gather(axis(), &rest[0]),
            "scatter" => x.scatter(axis(), &rest[0], &rest[1]),
            "scatter_add" => x.scatter_add(axis(), &rest[0], &rest[1]),
            "index_copy" => x.index_copy(axis(), &rest[0], &rest[1]),
            "index_add" => x.index_add(axis(), &rest[0], &rest[1]),
            "slice_scatter" => x.slice_scatter(axis(), self.arg("start"), &rest[0]),
            "stack" => Tensor::stack(&[x, &rest[0]], axis()),
            "split" => Ok(x.split(self.arg("size"), axis())?.pop().unwrap()),
            "pad" => {
                let padding = match self.args["padding"].as_str() {
                    None => Padding::Constant(self.arg("padding")),
                    Some("reflect") => Padding::Reflect,
                    Some("replicate") => Padding::Replicate,
                    Some(_) => Padding::Circular,
                };
                x.pad(&self.arg::<Vec<_>>("widths"), padding)
            }
            "embedding" => x.embedding(&rest[0]),

            "matmul" => x.matmul(&rest[0]),
            "linear" => x.linear(&rest[0], rest.get(1)),
            "rms_norm" => x.rms_norm(&rest[0], self.arg("eps")),
            "layer_norm" => x.layer_norm(rest.first(), rest.get(1), self.arg("eps")),
            "cross_entropy" => x.cross_entropy(&rest[0], self.arg("ignore")),
            "rope" => x.rope(&rest[0], &rest[1]),
            "checkpoint" => checkpoint(&[x, &rest[0]], |v| {
                v[0].to(DType::F32)?.matmul(&v[1])?.tanh()?.mul(&v[0])?.to(v[0].dtype())
            }),
            "conv2d" => x.conv2d(&rest[0], rest.get(1), &self.steps()),
            "conv1d" => x.conv1d(&rest[0], rest.get(1), &self.steps()),
            "conv_transpose1d" => {
                x.conv_transpose1d(&rest[0], rest.get(1), self.arg("outputPadding"), &self.steps())
            }
            "conv_transpose2d" => {
                x.conv_transpose2d(&rest[0], rest.get(1), self.arg("outputPadding"), &self.steps())
            }
            "group_norm" => x.group_norm(self.arg("groups"), rest.first(), rest.get(1), self.arg("eps")),
            "batch_norm" => {
                let running = rest.get(2).map(|mean| [mean, &rest[3]]);
                Ok(x.batch_norm(running, rest.first(), rest.get(1), self.arg("eps"))?.values)
            }
            "interpolate" => {
                let mode = match &*self.arg::<String>("mode") {
                    "nearest" => Interpolation::Nearest,
                    "nearest-exact" => Interpolation::NearestExact,
                    "bilinear" => Interpolation::Linear,
                    _ => Interpolation::Cubic,
                };
                x.interpolate(&self.arg::<Vec<_>>("size"), mode, self.arg("alignCorners"))
            }
            "max_pool2d" => x.max_pool2d(self.arg("size"), &pooling()),
            "avg_pool2d" => x.avg_pool2d(self.arg("size"), &pooling()),
            "attention" => {
                let options = AttentionOptions::default().is_causal(self.arg("causal"));
                let options = options.scale(self.arg::<Option<f64>>("scale"));
                x.scaled_dot_product_attention(&rest[0], &rest[1], rest.get(2), &options)
            }
            other => panic!("the fixture has an unknown op, {other}"),
        }
    }

    /// Gives what is wrong.
    async fn check(&self, device: &Device, arrange: fn(&Tensor) -> Result<Tensor>) -> Result<Vec<String>> {
        let leaf = |array: &Array| {
            array.upload(device).and_then(|x| if array.float { x.with_grad() } else { Ok(x) })
        };
        let leaves: Vec<_> = self.inputs.iter().map(leaf).collect::<Result<_>>()?;
        let y = self.apply(&leaves.iter().map(arrange).collect::<Result<Vec<_>>>()?)?;
        let mut results = vec![("output".to_owned(), y.clone(), &self.output)];
        if self.output.float {
            let upstream: Vec<_> = (0..y.numel()).map(|i| ((i * 7 % 11) as f32 - 4.5) / 4.0).collect();
            let upstream = device.with_dtype(DType::F32).tensor(&upstream, &[y.numel()])?;
            let gradients = y.flatten(0)?.mul(upstream)?.sum(None)?.backward()?;
            for (i, expected) in self.gradients.iter().enumerate() {
                if let Some(expected) = expected {
                    results.push((format!("gradient {i}"), gradients.get(&leaves[i])?.clone(), expected));
                }
            }
        }
        let mut faults = Vec::new();
        for (what, got, expected) in results {
            let dtype = if expected.float { device.dtype() } else { DType::U32 };
            if (got.shape(), got.dtype()) != (&expected.shape[..], dtype) {
                faults.push(format!("{what} is {got:?}"));
                continue;
            }
            let (got, expected) = self.promised(&what, got, expected.values())?;
            if let Err(fault) = compare(&got, &expected).await {
                faults.push(format!("{what}: {fault}"));
            }
        }
        Ok(faults)
    }

    /// The part of a result that is promised. In a norm and in softmax's gradient, infinity and NaN are left to a GPU's
    /// own arithmetic, which Metal's fast math may change. Only the finite rows count there.
    fn promised(&self, what: &str, got: Tensor, expected: Vec<f64>) -> Result<(Tensor, Vec<f64>)> {
        let is_left_to_the_gpu = matches!(
            (self.op.as_str(), what),
            ("rms_norm" | "layer_norm", "output" | "gradient 0") | ("softmax" | "log_softmax", "gradient 0")
        );
        let is_finite = |row: &[f64]| row.iter().all(|value| value.is_finite());
        if !is_left_to_the_gpu || got.device().info().backend != "metal" || is_finite(&expected) {
            return Ok((got, expected));
        }
        let rows = (0..).zip(expected.chunks(got.shape()[1]));
        let (numbers, rows): (Vec<u32>, Vec<_>) = rows.filter(|(_, row)| is_finite(row)).unzip();
        assert!(!rows.is_empty());
        Ok((got.embedding(&got.device().indices(&numbers, &[numbers.len()])?)?, rows.concat()))
    }
}

/// The same values as a view with reversed strides, inside a larger buffer.
fn scattered(x: &Tensor) -> Result<Tensor> {
    if x.dim() == 0 || x.numel() == 0 {
        return Ok(x.clone());
    }
    let reversed: Vec<_> = (0..x.dim() as isize).rev().collect();
    let stored = x.permute(&reversed)?;
    let border = x.device().full(stored.slice(-1, 0, 1)?.shape(), 77.0)?;
    border.cat(&[&stored, &border], -1)?.slice(-1, 1, -1)?.permute(&reversed)
}

fn agree(file: &str) {
    let mut faults = Vec::new();
    for (line, case) in (1..).zip(cases::<Case>(file)) {
        for device in devices().iter().flat_map(|device| FLOATS.map(|dtype| device.with_dtype(dtype))) {
            let mut run = |layout: &str, arrange| {
                let found =
                    block_on(case.check(&device, arrange)).unwrap_or_else(|error| vec![error.to_string()]);
                let place = format!("{} {} {layout}", device.info().backend, device.dtype());
                faults.extend(
                    found.iter().map(|fault| format!("{file}:{line} {} on {place}: {fault}", case.op)),
                );
            };
            run("contiguous", |x| Ok(x.clone()));
            if full() || is_cpu(&device) || device.dtype() == DType::BF16 {
                run("scattered", scattered);
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn unary_ops() {
    agree("unary");
}

#[test]
fn binary_ops() {
    agree("binary");
}

#[test]
fn reductions_and_softmax() {
    agree("reductions");
}

#[test]
fn views_joins_and_lookups() {
    agree("shapes");
}

#[test]
fn products_norms_and_losses() {
    agree("layers");
}

#[test]
fn convolution_and_pooling() {
    agree("images");
}

#[test]
fn scatters_padding_and_sorting() {
    agree("moves");
}

#[test]
fn more_convolutions_channel_norms_and_resizing() {
    agree("signals");
}

#[test]
fn attention() {
    agree("attention");
}

#[test]
fn special_values_and_arguments_outside_a_domain() {
    agree("special");
}
