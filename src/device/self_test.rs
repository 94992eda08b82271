//! Checks a back end against known answers before it is trusted.

use crate::backend::{Backend, Range};
use crate::kernels::{Binding, Kernel, Launch, Matmul, RmsNorm, Walk};
use crate::layout::Layout;
use crate::{DType, Error, Result};

/// Ties each way, a carry into the exponent, the ends of both ranges, subnormals, −0, infinity and NaN.
#[rustfmt::skip]
const HARD_TO_ROUND: [u32; 16] = [
    0x3dcc_cccd, 0x3f80_8000, 0x3f81_8000, 0x3f80_8001, 0x3f80_1000, 0x3fff_ffff, 0x477f_efff, 0x477f_f000,
    0x7f7f_7fff, 0x7f7f_ffff, 0x0001_8000, 0x3380_0001, 0x8000_0000, 0xff80_0000, 0x7f80_0001, 0xffff_ffff,
];

/// Long enough for every lane of a subgroup to take part.
const DEPTH: usize = 256;
const ROWS: usize = 8;

struct Run<'a> {
    backend: &'a mut dyn Backend,
    buffers: Vec<Binding>,
}

/// Rounds to and multiplies in `dtype`, with the variants that the back end will use. A wrong answer is an
/// [`Error::Gpu`] that says which.
pub(super) async fn self_test(backend: &mut dyn Backend, dtype: DType) -> Result<()> {
    let mut run = Run { backend, buffers: Vec::new() };
    let outcome = run.all(dtype).await;
    run.buffers.iter().for_each(|binding| run.backend.free(binding.buffer));
    outcome
}

impl Run<'_> {
    async fn all(&mut self, dtype: DType) -> Result<()> {
        let values = HARD_TO_ROUND.map(f32::from_bits);
        let walk = Walk::new(&[values.len()], [Some(&Layout::contiguous(&[values.len()])), None, None]);
        let x = self.upload(DType::F32, &values)?;
        self.check(&format!("rounding to {dtype}"), Kernel::Copy(walk), &[x], dtype, &values).await?;

        // Small integers, so that every order of summing gives the same bits.
        let matrix = |period: usize| (0..ROWS * DEPTH).map(|i| (i % period) as f32 - 3.0).collect::<Vec<_>>();
        let (a, b) = (matrix(7), matrix(11));
        let dot = |(a, b): (&[f32], &[f32])| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let product: Vec<f32> =
            a.chunks(DEPTH).flat_map(|a| b.chunks(DEPTH).map(move |b| dot((a, b)))).collect();
        let operands = [self.upload(DType::F32, &a)?, self.upload(dtype, &b)?];
        let (rows, k) = (ROWS as u32, DEPTH as u32);
        let strides = [0, 0, k, 1];
        let p = Matmul {
            a: strides,
            b: strides,
            batch: 1,
            m: rows,
            n: rows,
            k,
            y_stride: rows,
            ..Matmul::default()
        };
        if dtype == DType::BF16 {
            // For its sum over a workgroup, which attention uses too. Rounding hides the inexact square root.
            let rms = (dot((&a, &a)) / a.len() as f32).sqrt();
            let normalized: Vec<_> = a.iter().zip(&b).map(|(x, weight)| x / rms * weight).collect();
            let norm = Kernel::RmsNorm(RmsNorm { rows: 1, len: a.len() as u32, eps: 0.0 });
            self.check("the bf16 RMS norm", norm, &operands, dtype, &normalized).await?;
        }
        self.check(&format!("the {dtype} matvec"), Kernel::Matvec(p), &operands, DType::F32, &product)
            .await?;
        self.check(&format!("the {dtype} matmul"), Kernel::Matmul(p), &operands, DType::F32, &product).await
    }

    fn upload(&mut self, dtype: DType, values: &[f32]) -> Result<Binding> {
        let bytes = dtype.encode_all(values);
        let binding = Binding { buffer: self.backend.allocate(bytes.len() as u64)?, dtype };
        self.buffers.push(binding);
        self.backend.write(binding.buffer, 0, &bytes).map(|()| binding)
    }

    async fn check(
        &mut self,
        what: &str,
        kernel: Kernel,
        inputs: &[Binding],
        dtype: DType,
        right: &[f32],
    ) -> Result<()> {
        let y = self.upload(dtype, &vec![0.0; right.len()])?;
        self.backend.run(&Launch::new(kernel, inputs.iter().copied().map(Some), [Some(y)]))?;
        let range = Range { buffer: y.buffer, offset: 0, bytes: (right.len() * dtype.size()) as u64 };
        let (_, bytes) = self.backend.read(Some(range))?.await?;
        let right = right.iter().map(|&value| dtype.encode(value));
        // WGSL lets arithmetic lose the sign of a zero.
        match dtype
            .unpack(&bytes)
            .into_iter()
            .zip(right)
            .find(|&(got, right)| got != right && dtype.decode(got) != dtype.decode(right))
        {
            Some((got, right)) => Err(Error::Gpu { message: format!("{what} gave {got:#x} for {right:#x}") }),
            None => Ok(()),
        }
    }
}
