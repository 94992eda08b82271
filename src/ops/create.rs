//! Tensors that are made on the device.

use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::kernels::{Call, Fill, FillOp};
use crate::tensor::Tensor;

/// Tensors made on the device, in this handle's [`dtype`](Device::dtype). A seed gives the same random numbers
/// on every back end, up to rounding.
impl Device {
    /// All zeros.
    pub fn zeros(&self, shape: &[usize]) -> Result<Tensor> {
        self.fill("zeros", shape, FillOp::Full, Fill::default())
    }

    /// All ones.
    pub fn ones(&self, shape: &[usize]) -> Result<Tensor> {
        self.fill("ones", shape, FillOp::Full, Fill { a: self.dtype().encode(1.0), ..Fill::default() })
    }

    /// All `value`.
    pub fn full(&self, shape: &[usize], value: f64) -> Result<Tensor> {
        let a = stored("full", self.dtype(), value)?;
        self.fill("full", shape, FillOp::Full, Fill { a, ..Fill::default() })
    }

    /// `start`, `start + step`, … up to but without `end`.
    ///
    /// On a handle from [`with_dtype`](Self::with_dtype), the values are rounded to its type. On any other it is
    /// an error if the type cannot hold them, as bf16 cannot hold 257. Fractions that no float holds, such as
    /// tenths, may be off by up to a tenth of the step.
    pub fn arange(&self, start: f64, end: f64, step: f64) -> Result<Tensor> {
        let count = ((end - start) / step).ceil();
        let got = || format!("{start} to {end} by {step}");
        if !(count >= 0.0 && count.is_finite() && step.is_finite()) {
            return Err(Error::argument(
                "arange",
                "a finite step that leads from the start to the end",
                got(),
            ));
        }
        let (a, b) = if self.dtype().is_float() {
            if !self.dtype_is_named() && !holds_range(self.dtype(), start, step, count) {
                let expected = format!("values that {} holds, or a `dtype` such as f32 or u32", self.dtype());
                return Err(Error::dtype("arange", expected, got()));
            }
            ((start as f32).to_bits(), (step as f32).to_bits())
        } else {
            let first = if count == 0.0 { 0 } else { stored("arange", self.dtype(), start)? };
            stored("arange", self.dtype(), if count == 0.0 { 0.0 } else { start + step * (count - 1.0) })?;
            let size = stored("arange", DType::U32, step.abs())?;
            (first, if step < 0.0 { size.wrapping_neg() } else { size })
        };
        self.fill("arange", &[count as usize], FillOp::Arange, Fill { a, b, ..Fill::default() })
    }

    /// Uniform random numbers from `low` up to but without `high`.
    pub fn uniform(&self, shape: &[usize], low: f64, high: f64, seed: u64) -> Result<Tensor> {
        if !(low < high && [low, high, high - low].into_iter().all(fits_f32)) {
            return Err(Error::argument(
                "uniform",
                "finite bounds with low < high",
                format!("{low} and {high}"),
            ));
        }
        let p = Fill {
            ceiling: below(self.dtype(), high as f32),
            ..self.seeded("uniform", low, high - low, seed)?
        };
        self.fill("uniform", shape, FillOp::Uniform, p)
    }

    /// Normal random numbers.
    pub fn normal(&self, shape: &[usize], mean: f64, std: f64, seed: u64) -> Result<Tensor> {
        if !(std >= 0.0 && fits_f32(std) && fits_f32(mean)) {
            let got = format!("{mean} and {std}");
            return Err(Error::argument("normal", "a finite mean, and a finite deviation from 0 on", got));
        }
        self.fill("normal", shape, FillOp::Normal, self.seeded("normal", mean, std, seed)?)
    }

    fn seeded(&self, op: &'static str, offset: f64, scale: f64, seed: u64) -> Result<Fill> {
        self.dtype().expect_float(op)?;
        let [a, b] = [offset, scale].map(|value| (value as f32).to_bits());
        Ok(Fill { a, b, seed_low: seed as u32, seed_high: (seed >> 32) as u32, ..Fill::default() })
    }

    fn fill(&self, op: &'static str, shape: &[usize], function: FillOp, p: Fill) -> Result<Tensor> {
        let y = Tensor::empty(op, self, shape, self.dtype())?;
        let p = Fill { len: y.numel() as u32, ..p };
        Tensor::launch(op, Call::Fill { op: function, p, y: &y })?;
        Ok(y)
    }
}

/// Whether the float type `dtype` holds `count` values from `start` on, `step` apart.
fn holds_range(dtype: DType, start: f64, step: f64, count: f64) -> bool {
    let holds = |dtype: DType, value: f64| f64::from(dtype.round(value as f32)) == value;
    let is_binary = |value: f64| value.fract() == 0.0 || holds(DType::F32, value);
    // The largest values lie at the ends, and of two neighbours one has the lowest bit that any value has.
    let mut ends = [0.0, 1.0, count - 2.0, count - 1.0].into_iter().filter(|i| (0.0..count).contains(i));
    if is_binary(start) && is_binary(step) {
        // The kernel takes the product in f32.
        return ends
            .all(|i| holds(DType::F32, i) && holds(DType::F32, i * step) && holds(dtype, start + i * step));
    }
    ends.all(|i| {
        let bits = dtype.encode((start + i * step).abs() as f32);
        let spacing = dtype.decode(bits + 1) - dtype.decode(bits);
        f64::from(spacing) / 2.0 <= step.abs() / 10.0
    })
}

fn fits_f32(value: f64) -> bool {
    (value as f32).is_finite()
}

fn stored(op: &'static str, dtype: DType, value: f64) -> Result<u32> {
    dtype
        .bits_of(value)
        .ok_or_else(|| Error::argument(op, format!("a whole number that fits {dtype}"), value))
}

/// The largest value of `dtype` that is below `limit`.
fn below(dtype: DType, limit: f32) -> f32 {
    let bits = dtype.encode(limit);
    let rounded = dtype.round(limit);
    match rounded {
        _ if rounded < limit => rounded,
        _ if rounded > 0.0 => dtype.decode(bits - 1),
        _ => dtype.decode(dtype.encode(-rounded.abs()) + 1),
    }
}
