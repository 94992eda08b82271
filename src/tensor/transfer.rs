//! Moves values between the host and the device.

use super::Tensor;
use crate::base::layout::checked_len;
use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::kernels::{Call, Formula, Walk};

/// The integer that holds a stored value: `u16` for bf16 and f16, and `u32` for the other types.
pub trait Bits: sealed::Sealed {}

impl Bits for u16 {}
impl Bits for u32 {}

mod sealed {
    pub trait Sealed: bytemuck::Pod {}
    impl Sealed for u16 {}
    impl Sealed for u32 {}
}

fn expect_width<B: Bits>(op: &'static str, dtype: DType) -> Result<()> {
    if size_of::<B>() == dtype.size() {
        return Ok(());
    }
    Err(Error::dtype(
        op,
        format!("{}-bit integers for {dtype}", dtype.size() * 8),
        std::any::type_name::<B>(),
    ))
}

/// Tensors from data on the host.
impl Device {
    /// A tensor of `values` in row-major order, each rounded to this handle's [`dtype`](Self::dtype).
    pub fn tensor(&self, values: &[f32], shape: &[usize]) -> Result<Tensor> {
        let dtype = self.dtype();
        if let Some(value) =
            values.iter().find(|&&value| !dtype.is_float() && dtype.bits_of(value.into()).is_none())
        {
            let expected = if dtype == DType::U32 {
                "whole numbers from 0 on, for u32"
            } else {
                "whole numbers that fit i32"
            };
            return Err(Error::argument("tensor", expected, value));
        }
        self.upload("tensor", &self.dtype().encode_all(values), shape, self.dtype())
    }

    /// A u32 tensor, for indices, labels and masks.
    pub fn indices(&self, values: &[u32], shape: &[usize]) -> Result<Tensor> {
        self.upload("indices", bytemuck::cast_slice(values), shape, DType::U32)
    }

    /// An i32 tensor.
    pub fn integers(&self, values: &[i32], shape: &[usize]) -> Result<Tensor> {
        self.upload("integers", bytemuck::cast_slice(values), shape, DType::I32)
    }

    /// A tensor of `dtype` with exactly these stored bits.
    pub fn from_bits<B: Bits>(&self, bits: &[B], shape: &[usize], dtype: DType) -> Result<Tensor> {
        expect_width::<B>("from_bits", dtype)?;
        self.upload("from_bits", bytemuck::cast_slice(bits), shape, dtype)
    }

    fn upload(&self, op: &'static str, bytes: &[u8], shape: &[usize], dtype: DType) -> Result<Tensor> {
        let len = checked_len(op, shape)?;
        let given = bytes.len() / dtype.size();
        if given != len {
            return Err(Error::shape(op, format!("{len} values for shape {shape:?}"), given));
        }
        let tensor = Tensor::empty(op, self, shape, dtype)?;
        tensor.write(0, bytes, dtype)?;
        Ok(tensor)
    }
}

/// Reading back. Each waits for the device, and fails if the values come from an index out of range.
impl Tensor {
    /// The values in row-major order, as f32. Widening is exact; an integer past 2^24 is rounded.
    pub async fn to_vec(&self) -> Result<Vec<f32>> {
        Ok(self.dtype().decode_all(&self.to_bytes().await?))
    }

    /// The stored bits in row-major order. For a u32 tensor these are its values, and for i32 their
    /// two's complement.
    pub async fn to_bits<B: Bits>(&self) -> Result<Vec<B>> {
        expect_width::<B>("to_bits", self.dtype())?;
        Ok(bytemuck::pod_collect_to_vec(&self.to_bytes().await?))
    }

    /// The value of a tensor that has exactly one.
    pub async fn item(&self) -> Result<f32> {
        match self.numel() {
            1 => Ok(self.to_vec().await?[0]),
            _ => Err(self.wrong_shape("item", "one value")),
        }
    }

    /// The stored values in row-major order, little-endian.
    pub(crate) async fn to_bytes(&self) -> Result<Vec<u8>> {
        let dense = if self.layout().is_dense() { self.detach() } else { self.copied("read", self.dtype())? };
        let [start, end] =
            [0, dense.numel()].map(|at| (dense.layout().offset + at) as u64 * self.dtype().size() as u64);
        dense.0.storage.read(start..end).await
    }

    /// As `to_bytes` for a contiguous tensor of whole words, but submitted at once, ahead of all later work. The
    /// tuner gets no turn after it.
    pub(crate) fn peek(&self) -> Result<crate::base::BoxFuture<'static, Result<Vec<u8>>>> {
        self.0.storage.peek((self.numel() * self.dtype().size()) as u64)
    }

    /// Writes into a new contiguous tensor from value `at` on, rounding `bytes` if they are of another type.
    /// In a packed tensor `at` is even, and so is the count unless the tensor ends there.
    pub(crate) fn write(&self, at: usize, bytes: &[u8], dtype: DType) -> Result<()> {
        let offset = at as u64 * self.dtype().size() as u64;
        if dtype == self.dtype() {
            return self.0.storage.write(offset, bytes);
        }
        self.0.storage.write(offset, &self.dtype().encode_all(&dtype.decode_all(bytes)))
    }

    /// Has `filler` write all of some new contiguous tensors in place. False if their device needs `write`.
    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn fill_in_place(tensors: &[&Self], filler: &crate::backend::Filler) -> Result<bool> {
        let parts: Vec<_> = tensors.iter().map(|x| (&*x.0.storage, x.numel() * x.dtype().size())).collect();
        crate::device::Storage::fill(&parts, filler)
    }

    /// A contiguous copy in `dtype`, outside the graph.
    pub(crate) fn copied(&self, op: &'static str, dtype: DType) -> Result<Self> {
        let copy = Self::empty(op, self.home(), self.shape(), dtype)?;
        copy.assign(op, self)?;
        Ok(copy)
    }

    /// Overwrites this tensor, which is all of its buffer, with `source`, which has its shape and another buffer.
    pub(crate) fn assign(&self, op: &'static str, source: &Self) -> Result<()> {
        let walk = Walk::filling([source.layout()], self.layout());
        self.compute(op, Formula::cast(source.dtype(), self.dtype()), walk, &[source])
    }

    /// As `assign`, for any view whose values do not overlap. The rest of its buffer stays.
    pub(crate) fn overwrite(&self, op: &'static str, source: &Self) -> Result<()> {
        let walk = Walk::new([source.layout()], self.layout());
        self.compute(op, Formula::cast(source.dtype(), self.dtype()), walk, &[source])
    }

    /// Runs `map` with this tensor as its output.
    pub(crate) fn compute(
        &self,
        op: &'static str,
        formula: Formula,
        walk: Walk,
        inputs: &[&Self],
    ) -> Result<()> {
        Self::launch(op, Call::map(formula, walk, inputs, self))?;
        if self.dtype().is_packed() && !walk.stores_quads() && self.home().is_gpu() {
            Self::launch(op, Call::map(formula, Walk { half: 1, ..walk }, inputs, self))?;
        }
        Ok(())
    }

    /// This tensor if it is contiguous, otherwise such a copy; either way outside the graph.
    pub(crate) fn compact(&self, op: &'static str) -> Result<Self> {
        if self.is_contiguous() { Ok(self.detach()) } else { self.copied(op, self.dtype()) }
    }
}
