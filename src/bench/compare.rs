//! The same computations in bf16, f16 and f32, against f64.
//!
//! Every format gets the same inputs and the same rules: inputs, values between ops and results are all stored
//! in it, and sums accumulate in f32.

use serde::Serialize;

use super::time;
use crate::base::options::options;
use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::tensor::Tensor;

options! {
    /// The size of a [`compare`].
    pub struct CompareOptions {
        /// The side of the matmul, from 16 to 4,096; the other computations grow with it. The default is 1,024.
        size: usize = 1024,
        /// Multiplies the size of the values. The default is 1.
        magnitude: f64 = 1.0,
    }
}

/// One computation in one format.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// `matmul`, `sum` or `residual network`.
    pub computation: &'static str,
    /// The format.
    pub dtype: DType,
    /// The bytes of its inputs.
    pub bytes: u64,
    /// The time of one run.
    pub seconds: f64,
    /// ‖result − f64's‖ / ‖f64's‖. `None` if the result is not finite.
    pub error: Option<f64>,
    /// How many finite values were rounded to infinity.
    pub overflows: u64,
}

/// The rows that are checked against f64, which the host computes.
const CHECKED_ROWS: usize = 8;
const LAYERS: usize = 48;
const EPS: f64 = 1e-6;

struct Computation {
    name: &'static str,
    /// In f32.
    inputs: Vec<Tensor>,
    run: fn(&[Tensor]) -> Result<Tensor>,
    /// The first values of the result, from the inputs and the length of their rows.
    exact: fn(&[Vec<f64>], usize) -> Vec<f64>,
}

/// Runs a large matmul, a long sum and a deep residual network with large activations in each format.
/// A device that has fallen back to f32 storage runs only that.
pub async fn compare(device: &Device, options: &CompareOptions) -> Result<Vec<Comparison>> {
    let &CompareOptions { size, magnitude } = options;
    if !(16..=4096).contains(&size) || !(1e-12..=1e12).contains(&magnitude) {
        let expected = "a size from 16 to 4096 and a magnitude from 1e-12 to 1e12";
        return Err(Error::argument("compare", expected, format!("{size} and {magnitude}")));
    }
    let wide = device.with_dtype(DType::F32);
    let mut rows = Vec::new();
    for make in [product, long_sum, residual_network] {
        let Computation { name, inputs, run, exact } = make(&wide, size, magnitude)?;
        let mut values = Vec::new();
        for input in &inputs {
            values.push(input.to_vec().await?.into_iter().map(f64::from).collect());
        }
        let exact = exact(&values, inputs[0].shape()[1]);
        for dtype in DType::FLOATS.into_iter().filter(|&dtype| device.stored(dtype) == dtype) {
            let before = device.overflows();
            let stored: Vec<_> = inputs.iter().map(|input| input.to(dtype)).collect::<Result<_>>()?;
            let result = run(&stored)?.to_vec().await?;
            let overflows = device.overflows() - before;
            let squares = |of: &dyn Fn(usize) -> f64| (0..exact.len()).map(|i| of(i).powi(2)).sum::<f64>();
            let error = (squares(&|i| f64::from(result[i]) - exact[i]) / squares(&|i| exact[i])).sqrt();
            rows.push(Comparison {
                computation: name,
                dtype,
                bytes: stored.iter().map(|input| (input.numel() * dtype.size()) as u64).sum(),
                seconds: time(device, &|| run(&stored)).await?,
                error: result.iter().all(|value| value.is_finite()).then_some(error),
                overflows,
            });
        }
    }
    device.empty_cache()?;
    Ok(rows)
}

/// x · weightᵀ
fn exact_linear(x: &[f64], weight: &[f64], width: usize) -> Vec<f64> {
    let mut product = Vec::new();
    for row in x.chunks(width) {
        product.extend(weight.chunks(width).map(|column| dot(row, column)));
    }
    product
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Values of ordinary size, where f16's three more bits show.
fn product(device: &Device, size: usize, magnitude: f64) -> Result<Computation> {
    Ok(Computation {
        name: "matmul",
        inputs: vec![
            device.normal(&[size, size], 0.0, magnitude, 1)?,
            device.normal(&[size, size], 0.0, 1.0, 2)?,
        ],
        run: |inputs| inputs[0].linear(&inputs[1], None),
        exact: |inputs, width| exact_linear(&inputs[0][..CHECKED_ROWS * width], &inputs[1], width),
    })
}

/// A running sum in either 16-bit format would stall long before the end.
fn long_sum(device: &Device, size: usize, magnitude: f64) -> Result<Computation> {
    Ok(Computation {
        name: "sum",
        inputs: vec![device.uniform(&[size, 4096], 0.0, 0.007 * magnitude, 3)?],
        run: |inputs| inputs[0].sum(None),
        exact: |inputs, _| vec![inputs[0].iter().sum()],
    })
}

/// x += down(silu(up(norm(x)))), where every weight fits f16 and x grows to a few hundred thousand, as in T5.
fn residual_network(device: &Device, size: usize, magnitude: f64) -> Result<Computation> {
    let width = size.div_ceil(4);
    let spread = 1.0 / (width as f64).sqrt();
    let mut inputs =
        vec![device.normal(&[CHECKED_ROWS, width], 0.0, 4000.0 * magnitude, 4)?, device.ones(&[width])?];
    for layer in 0..LAYERS as u64 {
        inputs.push(device.normal(&[width, width], 0.0, spread, 10 + 2 * layer)?);
        inputs.push(device.normal(&[width, width], 0.0, 20_000.0 * magnitude * spread, 11 + 2 * layer)?);
    }
    Ok(Computation {
        name: "residual network",
        inputs,
        run: |inputs| {
            inputs[2..].chunks(2).try_fold(inputs[0].clone(), |x, layer| {
                x.add(x.rms_norm(&inputs[1], EPS)?.linear(&layer[0], None)?.silu()?.linear(&layer[1], None)?)
            })
        },
        exact: |inputs, width| {
            let mut x = inputs[0].clone();
            for layer in inputs[2..].chunks(2) {
                let mut normalized = x.clone();
                for row in normalized.chunks_mut(width) {
                    let rms = (dot(row, row) / width as f64 + EPS).sqrt();
                    row.iter_mut().for_each(|v| *v /= rms);
                }
                let mut gated = exact_linear(&normalized, &layer[0], width);
                gated.iter_mut().for_each(|v| *v /= 1.0 + (-*v).exp());
                x.iter_mut().zip(&exact_linear(&gated, &layer[1], width)).for_each(|(x, y)| *x += y);
            }
            x
        },
    })
}
