//! Runs kernels whose answers are known, on a bare back end.

use crate::backend::{Executor, Range};
use crate::base::{DType, Error, Result};
use crate::kernels::{Binding, Call, Launch, Matmul};

/// A back end, and the buffers to free afterwards.
pub(super) struct KernelCheck<'a> {
    pub backend: &'a mut dyn Executor,
    buffers: Vec<Binding>,
}

impl<'a> KernelCheck<'a> {
    pub fn new(backend: &'a mut dyn Executor) -> Self {
        Self { backend, buffers: Vec::new() }
    }

    /// `len` values, a multiple of eight, that repeat `period`.
    pub fn upload(&mut self, dtype: DType, period: &[f32], len: usize) -> Result<Binding> {
        let bytes = &dtype.encode_all(period).repeat(len.div_ceil(period.len()))[..len * dtype.size()];
        let binding = Binding { buffer: self.backend.allocate(bytes.len() as u64)?, dtype };
        self.buffers.push(binding);
        self.backend.write(binding.buffer, 0, bytes)?;
        Ok(binding)
    }

    /// Runs the launch that `with_output` makes for a new output of `len` values, and gives their bytes.
    pub async fn run(
        &mut self,
        with_output: impl FnOnce(Binding) -> Launch,
        (dtype, len): (DType, usize),
    ) -> Result<Vec<u8>> {
        let y = self.upload(dtype, &[0.0], len.next_multiple_of(8))?;
        self.backend.run(&with_output(y))?;
        let range = Range { buffer: y.buffer, offset: 0, bytes: (len * dtype.size()) as u64 };
        let (_, bytes) = self.backend.read(Some(range))?.await?;
        Ok(bytes)
    }

    /// As `run`. A value that is not `right` is an [`Error::Gpu`] that says so.
    pub async fn check(
        &mut self,
        what: &str,
        with_output: impl FnOnce(Binding) -> Launch,
        (dtype, len): (DType, usize),
        right: &(dyn Fn(usize) -> f32 + Sync),
    ) -> Result<()> {
        let bytes = self.run(with_output, (dtype, len)).await?;
        for (i, got) in dtype.unpack(&bytes).into_iter().enumerate() {
            let right = dtype.encode(right(i));
            // WGSL lets arithmetic lose the sign of a zero.
            if got != right && dtype.decode(got) != dtype.decode(right) {
                return Err(Error::Gpu { message: format!("{what} gave {got:#x} for {right:#x}") });
            }
        }
        Ok(())
    }
}

impl Drop for KernelCheck<'_> {
    fn drop(&mut self) {
        self.buffers.iter().for_each(|binding| self.backend.free(binding.buffer));
    }
}

/// Small integers, so that every order of summing gives the same bits. Each matrix repeats one of these.
pub(super) const PERIODS: [&[f32]; 2] =
    [&[-3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0], &[-3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]];

/// The two sides of a matrix product.
pub(super) struct Operands {
    pub bindings: [Binding; 2],
    strides: [[u32; 4]; 2],
    /// Of `a`.
    scale: f32,
}

impl Operands {
    /// Sides that `check` knows the product of. `b` lies as [k, n] if `along_rows`, and otherwise as [n, k].
    pub fn new(
        checker: &mut KernelCheck,
        size: [u32; 3],
        dtypes: [DType; 2],
        along_rows: bool,
    ) -> Result<Self> {
        // Past f16's range, wherever the operand and the result can be.
        let scale = if dtypes[0] == DType::F16 { 1.0 } else { (1 << 20) as f32 };
        let scaled: Vec<_> = PERIODS[0].iter().map(|value| value * scale).collect();
        Ok(Self { scale, ..Self::repeating(checker, [&scaled, PERIODS[1]], size, dtypes, along_rows)? })
    }

    /// Sides that each repeat one of `periods`.
    pub fn repeating(
        checker: &mut KernelCheck,
        periods: [&[f32]; 2],
        [m, k, n]: [u32; 3],
        [a, b]: [DType; 2],
        along_rows: bool,
    ) -> Result<Self> {
        let bindings = [
            checker.upload(a, periods[0], (m * k) as usize)?,
            checker.upload(b, periods[1], (n * k) as usize)?,
        ];
        let strides = [[0, 0, k, 1], if along_rows { [0, 0, 1, n] } else { [0, 0, k, 1] }];
        Ok(Self { bindings, strides, scale: 1.0 })
    }

    /// The product of a corner of each side.
    pub fn product(&self, matvec: bool, [m, k, n]: [u32; 3], y: Binding) -> Launch {
        let [a, b] = self.strides;
        let p = Matmul { a, b, batch: 1, m, n, k, y_stride: n, ..Matmul::default() };
        let [a, b] = self.bindings;
        if matvec {
            Call::Matvec { p, a, b, bias: None, residual: None, norm: None, low: None, up: None, y }.into()
        } else {
            Call::Matmul { p, a, b, bias: None, residual: None, y }.into()
        }
    }

    pub async fn check(
        &self,
        checker: &mut KernelCheck<'_>,
        what: &str,
        matvec: bool,
        size: [u32; 3],
        dtype: DType,
    ) -> Result<()> {
        let [m, k, n] = size.map(|len| len as usize);
        let [a, b] = PERIODS.map(<[_]>::len);
        let value = |side: usize, row: usize, depth: usize| {
            let [_, _, row_stride, depth_stride] = self.strides[side].map(|stride| stride as usize);
            PERIODS[side][(row * row_stride + depth * depth_stride) % PERIODS[side].len()]
        };
        // Rows repeat as their values do, so these are all the sums that there are.
        let sum = |pair: usize| (0..k).map(|d| value(0, pair / b, d) * value(1, pair % b, d)).sum::<f32>();
        let sums: Vec<_> = (0..a * b).map(sum).collect();
        let right = |i: usize| sums[i / n % a * b + i % n % b] * self.scale;
        checker.check(what, |y| self.product(matvec, size, y), (dtype, m * n), &right).await
    }
}
