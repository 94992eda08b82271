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

    /// `len` values, a multiple of eight. A GPU's are zeros.
    pub fn allocate(&mut self, dtype: DType, len: usize) -> Result<Binding> {
        let binding = Binding { buffer: self.backend.allocate((len * dtype.size()) as u64)?, dtype };
        self.buffers.push(binding);
        Ok(binding)
    }

    /// `len` values, a multiple of eight, that repeat `period`.
    pub fn upload(&mut self, dtype: DType, period: &[f32], len: usize) -> Result<Binding> {
        let bytes = &dtype.encode_all(period).repeat(len.div_ceil(period.len()))[..len * dtype.size()];
        let binding = self.allocate(dtype, len)?;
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

    /// As `run`. A value that is not `right` is an [`Error::Gpu`] that says so, and the variant then gives way.
    pub async fn check(
        &mut self,
        what: &str,
        with_output: impl Fn(Binding) -> Launch,
        (dtype, len): (DType, usize),
        right: &(dyn Fn(usize) -> f32 + Sync),
    ) -> Result<()> {
        let outcome = self.run(&with_output, (dtype, len)).await.and_then(|bytes| {
            for (i, got) in dtype.unpack(&bytes).into_iter().enumerate() {
                let right = dtype.encode(right(i));
                // WGSL lets arithmetic lose the sign of a zero.
                if got != right && dtype.decode(got) != dtype.decode(right) {
                    return Err(Error::Gpu { message: format!("{what} gave {got:#x} for {right:#x}") });
                }
            }
            Ok(())
        });
        if let (Err(Error::Gpu { message }), Some(&y)) = (&outcome, self.buffers.last()) {
            self.backend.give_way(&with_output(y), message);
        }
        outcome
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

/// The two sides of a matrix product, [m, k] and [n, k].
pub(super) struct Operands {
    pub bindings: [Binding; 2],
    depth: u32,
}

/// Multiplies the first side, which takes it and the result past f16's range.
const SCALE: f32 = (1 << 20) as f32;

impl Operands {
    /// Sides that `check` knows the product of. The first is f32, and the second `dtype`.
    pub fn new(checker: &mut KernelCheck, [m, k, n]: [u32; 3], dtype: DType) -> Result<Self> {
        let scaled: Vec<_> = PERIODS[0].iter().map(|value| value * SCALE).collect();
        let a = checker.upload(DType::F32, &scaled, (m * k) as usize)?;
        Ok(Self { bindings: [a, checker.upload(dtype, PERIODS[1], (n * k) as usize)?], depth: k })
    }

    /// Checks the product of the first `m` and `n` rows, as a matvec if `m` is one.
    pub async fn check(&self, checker: &mut KernelCheck<'_>, what: &str, [m, n]: [u32; 2]) -> Result<()> {
        let k = self.depth;
        let p =
            Matmul { a: [0, 0, k, 1], b: [0, 0, k, 1], batch: 1, m, n, k, y_stride: n, ..Matmul::default() };
        let [a, b] = self.bindings;
        let product = |y| match m {
            1 => Call::Matvec {
                p,
                a,
                b,
                exceptions: None,
                bias: None,
                residual: None,
                norm: None,
                low: None,
                up: None,
                routes: None,
                y,
            }
            .into(),
            _ => {
                Call::Matmul { p, a, b, exceptions: None, bias: None, residual: None, routes: None, y }.into()
            }
        };
        let [m, k, n] = [m, k, n].map(|len| len as usize);
        let value = |side: usize, at: usize| PERIODS[side][at % PERIODS[side].len()];
        let right =
            |i: usize| SCALE * (0..k).map(|d| value(0, i / n * k + d) * value(1, i % n * k + d)).sum::<f32>();
        checker.check(what, product, (DType::F32, m * n), &right).await
    }
}
