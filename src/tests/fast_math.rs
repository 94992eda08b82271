//! What holds when a driver compiles with fast math, as Metal does.

use super::regroup::{regroup, transparent, without_special_floats};
use super::*;
use crate::backend::gpu::REWRITE;
use crate::base::layout::Layout;
use crate::kernels::{Formula, MapOp, Source, Term, Walk};
use crate::{AdamWOptions, Optimizer, Result};

/// An f32 device for each set of kernels, whose shaders are rewritten from now on.
fn rewriting(rewrite: fn(&str) -> String) -> [Device; 2] {
    REWRITE.set(None);
    let devices = ["software", "hardware"]
        .map(|set| open(&gpu_options().kernel(set.to_owned())).with_dtype(DType::F32));
    REWRITE.set(Some(rewrite));
    devices
}

/// Regrouped shaders give each `expected` value to within `relative` of itself, and without `opaque` they do not.
#[track_caller]
fn check(expected: &[f64], relative: f64, compute: impl Fn(&Device) -> Result<Tensor>) {
    let run = |device: Device| {
        let got = block_on(compute(&device).unwrap().to_vec()).unwrap();
        assert_eq!(got.len(), expected.len());
        let is_close = |(&got, &want): (&f32, &f64)| (f64::from(got) - want).abs() <= relative * want.abs();
        (got.iter().zip(expected).all(is_close), got)
    };
    for (is_right, got) in rewriting(regroup).map(run) {
        assert!(is_right, "{got:?} is not {expected:?}");
    }
    for (is_right, got) in rewriting(|source| regroup(&transparent(source))).map(run) {
        assert!(!is_right, "{got:?} is right without `opaque` too, so this case shows nothing");
    }
}

/// The error of f32 arithmetic that docs/numerics.md allows.
const F32_ERROR: f64 = 1.0 / (1 << 20) as f64;

#[test]
fn log_softmax_keeps_the_logarithm_beside_large_values() {
    let values = [1000.0, 1000.0, -1e9, -1e9];
    let expected = [-std::f64::consts::LN_2; 4];
    // Rows have a kernel of their own, and columns go through `map`.
    check(&expected, F32_ERROR, |device| device.tensor(&values, &[2, 2])?.log_softmax(1));
    check(&expected, F32_ERROR, |device| {
        device.tensor(&values, &[2, 2])?.transpose(0, 1)?.contiguous()?.log_softmax(0)
    });
}

#[test]
fn fused_ops_round_each_result() {
    // In f32, 2^24 + 0.75 is 2^24, and 2^24 + 1.5 is 2^24 + 2.
    check(&[0.0, 2.0], 0.0, |device| {
        let term = |op, first| Term {
            op,
            domain: DType::F32,
            dtype: DType::F32,
            sources: [Some(first), Some(Source::Input(1)), None],
        };
        let mut formula = Formula::of(term(MapOp::Add, Source::Input(0)));
        formula.push(term(MapOp::Sub, Source::Term(0)));
        let (x, large) = (device.tensor(&[0.75, 1.5], &[2])?, device.full(&[2], 16_777_216.0)?);
        let (y, dense) = (device.zeros(&[2])?, Layout::contiguous(&[2]));
        y.compute("test", formula, Walk::filling([&dense, &dense], &dense), &[&x, &large]).map(|()| y)
    });
}

#[test]
fn a_layer_norm_far_from_zero_loses_no_digits() {
    // Its mean is not an f32.
    let row = [0.0, 1.0, 3.0, 7.0];
    let expected = rms_norm(&row.map(|x| x - 2.75), &[1.0; 4], 0.0);
    check(&expected, F32_ERROR, |device| {
        upload(device, DType::F32, &row.map(|x| x + 1e7), &[1, 4]).layer_norm(None, None, 0.0)
    });
}

#[test]
fn the_gradient_of_a_norm_holds_for_large_values() {
    let size = 2_f64.powi(55);
    let row = [1.0, 2.0, 3.0, 5.0];
    let (sum, squares) = (row.iter().sum::<f64>(), dot(&row, &row));
    let expected = row.map(|x| (1.0 - x * sum / squares) / (squares / 4.0).sqrt() / size);
    // The terms of the third value cancel to a sixth.
    check(&expected, 4.0 * F32_ERROR, |device| {
        let x = upload(device, DType::F32, &row.map(|x| x * size), &[1, 4]).with_grad()?;
        x.rms_norm(&device.ones(&[4])?, 0.0)?.sum(None)?.backward()?.get(&x).cloned()
    });
}

#[test]
fn a_logarithm_near_one_keeps_its_digits() {
    let x = [1.000_001_f32, 1.000_03, 0.999_99, 0.999_999_9];
    check(&x.map(|x| f64::from(x).ln()), F32_ERROR, |device| device.tensor(&x, &[4])?.log());
}

#[test]
fn a_power_does_not_overflow_on_its_way() {
    // The powers are infinity and zero in f32. The first is then inverted.
    check(&[0.0, 0.0], 0.0, |device| {
        let powers = device.full(&[2], 2.0)?.pow(device.tensor(&[200.5, -200.5], &[2])?)?;
        powers.pow(device.tensor(&[-1.0, 1.0], &[2])?)
    });
}

#[test]
fn a_weight_is_rounded_once_a_step() {
    // The decay and the first step of AdamW are each 0.4 of the weight's last place, and 0.8 together.
    let last_place = 2_f64.powi(-23);
    check(&[1.5 - last_place], 0.0, |device| {
        let w = device.full(&[1], 1.5)?.with_grad()?;
        let options = AdamWOptions::default().learning_rate(0.4 * last_place).weight_decay(1.0 / 1.5);
        Optimizer::adamw(&[&w], &options)?.step(&w.sum(None)?.backward()?).map(|()| w)
    });
}

#[test]
fn the_special_values_that_are_promised_need_no_special_floats() {
    type Op = (&'static str, fn(&Tensor) -> Result<Tensor>, fn(f64, f64) -> [f64; 2]);
    fn log_softmax(a: f64, b: f64) -> [f64; 2] {
        let peak = a.max(b);
        [a, b].map(|x| (x - peak) - ((a - peak).exp() + (b - peak).exp()).ln())
    }
    fn twice(x: Result<Tensor>) -> Result<Tensor> {
        x?.reshape(&[-1, 1])?.contiguous().and_then(|x| x.cat(&[&x], 1))
    }
    let ops: [Op; 7] = [
        ("add", |x| twice(x.slice(1, 0, 1)?.add(x.slice(1, 1, 2)?)), |a, b| [a + b; 2]),
        ("mul", |x| twice(x.slice(1, 0, 1)?.mul(x.slice(1, 1, 2)?)), |a, b| [a * b; 2]),
        ("div", |x| twice(x.slice(1, 0, 1)?.div(x.slice(1, 1, 2)?)), |a, b| [a / b; 2]),
        ("sum", |x| twice(x.sum(1)), |a, b| [a + b; 2]),
        ("log of exp", |x| x.exp()?.log(), |a, b| [a, b]),
        ("log_softmax", |x| x.log_softmax(1), log_softmax),
        ("softmax", |x| x.softmax(1), |a, b| log_softmax(a, b).map(f64::exp)),
    ];
    let ends = [0.0, -2.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let pairs: Vec<_> = ends.iter().flat_map(|&a| ends.map(|b| [a, b])).collect();
    for device in rewriting(|source| without_special_floats(&regroup(source))) {
        let x = upload(&device, DType::F32, pairs.as_flattened(), &[pairs.len(), 2]);
        for (name, op, exact) in ops {
            let got = block_on(op(&x).unwrap().to_vec()).unwrap();
            let expected: Vec<_> = pairs.iter().flat_map(|&[a, b]| exact(a, b)).collect();
            assert_eq!(got.len(), expected.len());
            for (i, (got, want)) in got.into_iter().map(f64::from).zip(expected).enumerate() {
                let is_right =
                    got == want || (got - want).abs() <= 2.0 * F32_ERROR || (got.is_nan() && want.is_nan());
                assert!(is_right, "{name} of {:?} is {got}, not {want}", pairs[i / 2]);
            }
        }
        // A matmul is left to the GPU's own arithmetic, and shows that this one has no infinity.
        let infinite = device.full(&[1, 1], f64::INFINITY).unwrap();
        assert_close(&infinite.matmul(&infinite).unwrap(), &[9.0], 0.0, "a product");
    }
}
