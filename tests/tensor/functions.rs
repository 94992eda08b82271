//! Elementary functions and their slopes over their whole range, against f64.

use std::cell::RefCell;
use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

use brainfloat::{DType, Gelu, Result, Tensor};

use crate::common::everywhere;
use crate::support::{F32_ERROR, gradient, on_both, step};

/// Below this a result may be flushed to zero, as it or one of its factors is subnormal.
const FLUSHED: f64 = 1e-33;

struct Function {
    name: &'static str,
    op: fn(&Tensor) -> Result<Tensor>,
    value: fn(f64) -> f64,
    slope: fn(f64) -> f64,
    domain: fn(f64) -> bool,
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn density(x: f64) -> f64 {
    (-x * x / 2.0).exp() / (2.0 * PI).sqrt()
}

/// By its series near zero, and by Laplace's continued fraction in the tails.
fn normal_cdf(x: f64) -> f64 {
    if x.abs() < 3.0 {
        return 0.5 + density(x) * (1..60).rev().fold(x, |sum, n| x + sum * x * x / f64::from(2 * n + 1));
    }
    let tail = density(x) / (1..80).rev().fold(x.abs(), |below, n| x.abs() + f64::from(n) / below);
    if x < 0.0 { tail } else { 1.0 - tail }
}

/// GELU's tanh form is x · sigmoid(this).
fn cubic(x: f64) -> f64 {
    SQRT_2 * FRAC_2_SQRT_PI * (x + 0.044715 * x.powi(3))
}

fn gelu_tanh_slope(x: f64) -> f64 {
    let steepness = SQRT_2 * FRAC_2_SQRT_PI * (1.0 + 3.0 * 0.044715 * x * x);
    sigmoid(cubic(x)) * (1.0 + x * sigmoid(-cubic(x)) * steepness)
}

#[rustfmt::skip]
const FUNCTIONS: [Function; 14] = {
    const fn f(
        name: &'static str, op: fn(&Tensor) -> Result<Tensor>,
        value: fn(f64) -> f64, slope: fn(f64) -> f64, domain: fn(f64) -> bool,
    ) -> Function {
        Function { name, op, value, slope, domain }
    }
    [
        f("exp", Tensor::exp, f64::exp, f64::exp, |_| true),
        f("log", Tensor::log, f64::ln, f64::recip, |x| x > 0.0),
        f("sqrt", Tensor::sqrt, f64::sqrt, |x| 0.5 / x.sqrt(), |x| x > 0.0),
        f("rsqrt", Tensor::rsqrt, |x| 1.0 / x.sqrt(), |x| -0.5 * x.powf(-1.5), |x| x > 0.0),
        f("reciprocal", Tensor::reciprocal, f64::recip, |x| -1.0 / (x * x), |_| true),
        f("cube", |x| x.pow(3), |x| x * x * x, |x| 3.0 * x * x, |_| true),
        f("sin", Tensor::sin, f64::sin, f64::cos, |_| true),
        f("cos", Tensor::cos, f64::cos, |x| -x.sin(), |_| true),
        f("tanh", Tensor::tanh, f64::tanh, |x| x.cosh().powi(-2), |_| true),
        f("sigmoid", Tensor::sigmoid, sigmoid, |x| sigmoid(x) * sigmoid(-x), |_| true),
        f("silu", Tensor::silu, |x| x * sigmoid(x), |x| sigmoid(x) * (1.0 + x * sigmoid(-x)), |_| true),
        f("gelu", |x| x.gelu(Gelu::None), |x| x * normal_cdf(x), |x| normal_cdf(x) + x * density(x), |_| true),
        f("gelu tanh", |x| x.gelu(Gelu::Tanh), |x| x * sigmoid(cubic(x)), gelu_tanh_slope, |_| true),
        f("round", Tensor::round, f64::round_ties_even, |_| 0.0, |_| true),
    ]
};

/// The error beyond one rounding, as a share of what f32 arithmetic may cost. That grows with the result's
/// logarithm, which is how far an error in an exponent is magnified.
fn excess(dtype: DType, got: f32, want: f64, cancelled: f64) -> f64 {
    let largest = if dtype == DType::F16 { 65504.0 } else { f64::from(half::bf16::MAX) };
    if got.is_nan() {
        return f64::INFINITY;
    }
    let [got, want] = [got.into(), want].map(|value: f64| value.clamp(-largest, largest));
    let magnified = 1.0 + want.abs().max(FLUSHED).ln().abs() / 2.0;
    let allowed = F32_ERROR * (want.abs() * magnified).max(cancelled) + FLUSHED;
    ((got - want).abs() - step(dtype, want) / 2.0) / allowed
}

#[test]
fn functions_and_slopes_round_once_over_their_range() {
    let faults = RefCell::new(Vec::new());
    everywhere(async |device| {
        let dtype = device.dtype();
        // Every 16-bit value, or as many f32 values with all their bits in use.
        let all = match dtype {
            DType::F32 => {
                let bits: Vec<_> =
                    (0..=0xffff_u32).map(|high| (high << 16) | ((high * 40503) & 0xffff)).collect();
                device.from_bits(&bits, &[bits.len()], dtype)?
            }
            _ => device.from_bits(&(0..=u16::MAX).collect::<Vec<_>>(), &[1 << 16], dtype)?,
        };
        let inputs = all.to_vec().await?;
        for Function { name, op, value, slope, domain } in FUNCTIONS {
            let results =
                [("value", op(&all)?.to_vec().await?, value), ("slope", gradient(&all, op).await?, slope)];
            for (what, results, exact) in results {
                let judged =
                    inputs.iter().zip(results).filter(|(x, _)| x.is_normal() && domain(f64::from(**x)));
                let errors = judged.map(|(&x, got)| {
                    // These slopes cross zero as a difference of two terms below one.
                    let crosses = what == "slope" && (name == "silu" || name.starts_with("gelu"));
                    let cancelled = if crosses && (-2.0..0.0).contains(&x) { 0.25 } else { 0.0 };
                    (excess(dtype, got, exact(x.into()), cancelled), x, got)
                });
                let (worst, x, got) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
                let line =
                    format!("{name} {what} at {x:e} is {got:e}, for {:e}: {worst:.2}", exact(x.into()));
                println!("{line}");
                faults.borrow_mut().extend((worst > 1.0).then(|| format!("{device:?}: {line}")));
            }
        }
        Ok(())
    });
    assert!(faults.borrow().is_empty(), "{}", faults.borrow().join("\n"));
}

#[test]
fn nan_passes_through_every_function() {
    everywhere(async |device| {
        let x = device.tensor(&[f32::NAN, 1.0, -f32::NAN, 2.0], &[4])?;
        for Function { name, op, .. } in FUNCTIONS {
            let nan: Vec<_> = op(&x)?.to_vec().await?.iter().map(|y| y.is_nan()).collect();
            assert_eq!(nan, [true, false, true, false], "{name}");
        }
        Ok(())
    });
}

#[test]
fn zeros_infinities_and_negative_arguments_follow_ieee() {
    everywhere(async |device| {
        let inputs = [0.0, -1.0, f32::INFINITY, f32::NEG_INFINITY];
        let (x, mut faults) = (device.tensor(&inputs, &[4])?, Vec::new());
        for Function { name, op, value, .. } in FUNCTIONS {
            for (x, got) in inputs.into_iter().zip(op(&x)?.to_vec().await?) {
                let want = value(x.into()) as f32;
                if !(got == want || (got - want).abs() < 0.01 || (got.is_nan() && want.is_nan())) {
                    faults.push(format!("{name}({x}) is {got}, not {want}"));
                }
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
        Ok(())
    });
}

#[test]
fn powers_and_quotients_of_special_values_follow_ieee() {
    type Pair = (&'static str, fn(&Tensor, &Tensor) -> Result<Tensor>, fn(f64, f64) -> f64);
    let sizes = [0.0, 0.5, 1.0, 2.0, 3.0, f32::INFINITY, f32::NAN];
    let values = [sizes, sizes.map(|size| -size)].concat();
    let ops: [Pair; 2] = [("pow", |a, b| a.pow(b), f64::powf), ("div", |a, b| a.div(b), |a, b| a / b)];
    everywhere(async |device| {
        let (x, mut faults) = (device.tensor(&values, &[values.len()])?, Vec::new());
        for (name, op, exact) in ops {
            let pairs = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b)));
            for ((a, b), got) in pairs.zip(op(&x.unsqueeze(1)?, &x)?.to_vec().await?) {
                let want = exact(a.into(), b.into());
                let close = want.is_finite() && excess(device.dtype(), got, want, 0.0) <= 1.0;
                if !(close || f64::from(got) == want || (got.is_nan() && want.is_nan())) {
                    faults.push(format!("{name}({a}, {b}) is {got}, not {want}"));
                }
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
        Ok(())
    });
}

/// WGSL may flush a subnormal argument, and promises no quotient for a divisor past 2^126.
#[test]
fn the_ends_of_f32_are_within_each_domain() {
    type Pair = (&'static str, fn(&Tensor, &Tensor) -> Result<Tensor>, fn(f64, f64) -> f64);
    let ops: [Pair; 8] = [
        ("log", |a, _| a.log(), |a, _| a.ln()),
        ("sqrt", |a, _| a.sqrt(), |a, _| a.sqrt()),
        ("rsqrt", |a, _| a.rsqrt(), |a, _| 1.0 / a.sqrt()),
        ("exp", |a, _| a.exp(), |a, _| a.exp()),
        ("floor", |a, _| a.floor(), |a, _| a.floor()),
        ("sigmoid", |a, _| a.sigmoid(), |a, _| sigmoid(a)),
        ("div", |a, b| a.div(b), |a, b| a / b),
        ("pow", |a, b| a.pow(b), f64::powf),
    ];
    let sizes = [1e-45, 3e-40, f32::MIN_POSITIVE, 0.5, 1.0001, 88.7, 88.8, 1e4, 2e38, f32::MAX];
    let values = [sizes, sizes.map(|size| -size)].concat();
    let pairs: Vec<_> = values.iter().flat_map(|&a| values.iter().map(move |&b| [a, b])).collect();
    on_both(async |device| {
        let both = device.with_dtype(DType::F32).tensor(pairs.as_flattened(), &[pairs.len(), 2])?;
        let mut faults = Vec::new();
        for (name, op, exact) in ops {
            let results = op(&both.slice(1, 0, 1)?, &both.slice(1, 1, 2)?)?.to_vec().await?;
            for (&[a, b], got) in pairs.iter().zip(results) {
                let want = exact(a.into(), b.into());
                let right = match want as f32 {
                    rounded if rounded.is_nan() => got.is_nan(),
                    rounded if rounded.is_infinite() => got == rounded,
                    _ => got.is_finite() && excess(DType::F32, got, want, 0.0) <= 1.0,
                };
                if !right {
                    faults.push(format!("{name}({a:e}, {b:e}) is {got:e}, not {want:e}"));
                }
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
        Ok(())
    });
}
