//! Axes long enough to be reduced in several stages, against f64 on the host.

use brainfloat::{DType, Device, Result, Tensor};

use crate::support::{compare, full, is_cpu, on_each, variants};

/// As [outer, reduced, inner]. Between them they take every path of both back ends.
const SHAPES: [[usize; 3]; 5] = [[3, 4099, 1], [2, 8196, 1], [1, 4200, 4], [2, 131, 3], [300, 5, 1]];
const MORE_SHAPES: [[usize; 3]; 7] = [
    [1, 300_001, 1],
    [1, 1 << 19, 1],
    [1, 70_001, 3],
    [2, 67, 1031],
    [1, 4097, 68],
    [700, 7, 3],
    [5, 2048, 1],
];

/// Calls `test` with a tensor of each shape, and with its values along axis 1.
fn for_long_axes(test: impl AsyncFn(&Tensor, &[Vec<f64>]) -> Result<()>) {
    on_each(variants(), async |device: &Device| {
        let more = if full() || is_cpu(device) { &MORE_SHAPES[..] } else { &[] };
        for &[outer, len, inner] in SHAPES.iter().chain(more) {
            // Sixteenths from −2 to 2, with a few equal extremes at ±3.
            let value = |i: usize| match ((i as u64).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % 1500
            {
                7 => 3.0,
                8 => -3.0,
                n => (n % 65) as f32 / 16.0 - 2.0,
            };
            let values: Vec<_> = (0..outer * len * inner).map(value).collect();
            let line = |n: usize| {
                (0..len).map(|i| values[(n / inner * len + i) * inner + n % inner].into()).collect()
            };
            println!("shape {:?}", [outer, len, inner]);
            let lines: Vec<_> = (0..outer * inner).map(line).collect();
            test(&device.tensor(&values, &[outer, len, inner])?, &lines).await?;
        }
        Ok(())
    });
}

async fn expect(got: Tensor, lines: &[Vec<f64>], reduce: impl Fn(&[f64]) -> f64) {
    compare(&got, &lines.iter().map(|line| reduce(line)).collect::<Vec<_>>()).await.unwrap();
}

fn mean(line: &[f64]) -> f64 {
    line.iter().sum::<f64>() / line.len() as f64
}

fn first(line: &[f64], value: f64) -> f64 {
    line.iter().position(|&other| other == value).unwrap() as f64
}

#[test]
fn sums_and_moments() {
    for_long_axes(async |x, lines| {
        expect(x.sum(1)?, lines, |line| line.iter().sum()).await;
        expect(x.mean(1)?, lines, mean).await;
        let variance =
            |line: &[f64]| mean(&line.iter().map(|x| x * x).collect::<Vec<_>>()) - mean(line).powi(2);
        expect(x.var(1, 0)?, lines, variance).await;
        let first_share = |line: &[f64]| line[0] - line.iter().map(|x| x.exp()).sum::<f64>().ln();
        expect(x.log_softmax(1)?.slice(1, 0, 1)?, lines, first_share).await;
        Ok(())
    });
}

#[test]
fn extremes_and_the_first_of_their_ties() {
    let largest = |line: &[f64]| line.iter().copied().fold(f64::MIN, f64::max);
    let smallest = |line: &[f64]| line.iter().copied().fold(f64::MAX, f64::min);
    for_long_axes(async |x, lines| {
        expect(x.max(1)?, lines, largest).await;
        expect(x.argmax(1)?, lines, |line| first(line, largest(line))).await;
        expect(x.argmin(1)?, lines, |line| first(line, smallest(line))).await;
        Ok(())
    });
}

#[test]
fn a_late_nan_or_a_row_of_infinities_survives_every_stage() {
    on_each(variants(), async |device| {
        for len in [4099, 8196] {
            let mut values = vec![f32::NEG_INFINITY; 2 * len];
            values[len - 1] = f32::NAN;
            let x = device.tensor(&values, &[2, len])?;
            assert_eq!(x.argmax(1)?.to_bits::<u32>().await?, [len as u32 - 1, 0]);
            for y in [x.max(1)?.to_vec().await?, x.sum(1)?.to_vec().await?] {
                assert!(y[0].is_nan() && y[1] == f32::NEG_INFINITY, "{y:?}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_long_sum_of_inexact_values_keeps_the_precision_of_f32() {
    on_each(variants(), async |device| {
        for shape in [[1 << 20, 1], [1 << 14, 64]] {
            let sums = device.with_dtype(DType::F32).full(&shape, 0.1)?.sum(0)?;
            compare(&sums, &vec![f64::from(0.1_f32) * shape[0] as f64; shape[1]]).await.unwrap();
        }
        Ok(())
    });
}
