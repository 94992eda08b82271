//! Typed views of buffers. They widen to f32 and round back, so that a kernel is written once for all types.

use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{Level, Simd, dispatch};

use super::{f16, threads};
use crate::base::DType;

/// How many values kernels widen at a time: few enough to stay in the first-level cache.
pub(super) const BLOCK: usize = 1024;

/// A type that hot loops read and write where it lies: f32, f16, or bf16 as its bits.
pub(super) trait Direct: bytemuck::Pod + Send + Sync {
    const DTYPE: DType;

    fn widen(self) -> f32;

    /// Rounds `value`, and tells whether it overflowed.
    fn narrow(value: f32) -> (Self, bool);

    /// Fills `results` with `function` of the operands' values, and gives the number of overflows.
    #[inline(always)]
    fn map<S: Simd>(
        _: S,
        [a, b, c]: [&[Self]; 3],
        results: &mut [Self],
        function: impl Fn(f32, f32, f32) -> f32,
    ) -> u32 {
        let mut overflows = 0_u32;
        for (((result, a), b), c) in results.iter_mut().zip(a).zip(b).zip(c) {
            let (rounded, overflowed) = Self::narrow(function(a.widen(), b.widen(), c.widen()));
            *result = rounded;
            overflows = overflows.wrapping_add(overflowed.into());
        }
        overflows
    }
}

/// A loop over `widen` and `narrow` would not vectorise, so they are for single values.
impl Direct for half::f16 {
    const DTYPE: DType = DType::F16;

    fn widen(self) -> f32 {
        self.to_f32()
    }

    fn narrow(value: f32) -> (Self, bool) {
        let rounded = Self::from_f32(value);
        (rounded, value.is_finite() && rounded.is_infinite())
    }

    #[inline(always)]
    fn map<S: Simd>(
        simd: S,
        [a, b, c]: [&[Self]; 3],
        results: &mut [Self],
        function: impl Fn(f32, f32, f32) -> f32,
    ) -> u32 {
        f16::map(simd, [cast_slice(a), cast_slice(b), cast_slice(c)], cast_slice_mut(results), function)
    }
}

impl Direct for f32 {
    const DTYPE: DType = DType::F32;

    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn narrow(value: f32) -> (Self, bool) {
        (value, false)
    }
}

impl Direct for u16 {
    const DTYPE: DType = DType::BF16;

    #[inline(always)]
    fn widen(self) -> f32 {
        DType::BF16.decode(self.into())
    }

    /// `half`'s rounding without its branches, so that it vectorises.
    #[inline(always)]
    fn narrow(value: f32) -> (Self, bool) {
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(0x7fff).wrapping_add((bits >> 16) & 1);
        let overflowed = (bits & 0x7fff_8000) == 0x7f7f_8000;
        ((if value.is_nan() { bits | 0x40_0000 } else { rounded } >> 16) as u16, overflowed)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub bytes: &'a [u8],
    pub dtype: DType,
    pub level: Level,
}

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8], dtype: DType, level: Level) -> Self {
        Self { bytes, dtype, level }
    }

    /// The stored bits of one value.
    #[inline]
    pub fn raw(&self, at: usize) -> u32 {
        if self.dtype.is_packed() {
            u16::from_le_bytes(self.bytes.as_chunks().0[at]).into()
        } else {
            u32::from_le_bytes(self.bytes.as_chunks().0[at])
        }
    }

    #[inline]
    pub fn get(&self, at: usize) -> f32 {
        self.dtype.decode(self.raw(at))
    }

    /// Fills `into` with the values from `start` on.
    pub fn load(&self, start: usize, into: &mut [f32]) {
        let bytes = &self.bytes[start * self.dtype.size()..][..into.len() * self.dtype.size()];
        match self.dtype {
            DType::BF16 => dispatch!(self.level, _ => {
                for (value, &bits) in into.iter_mut().zip(cast_slice::<_, u16>(bytes)) {
                    *value = DType::BF16.decode(bits.into());
                }
            }),
            DType::F16 => dispatch!(self.level, simd => f16::widen(simd, cast_slice(bytes), into)),
            DType::F32 => into.copy_from_slice(cast_slice(bytes)),
            DType::U32 | DType::I32 => {
                into.iter_mut().zip(cast_slice(bytes)).for_each(|(to, &bits)| *to = self.dtype.decode(bits))
            }
        }
    }

    /// Fills `into` with every `stride`th value from `start` on.
    #[inline]
    pub fn load_strided(&self, start: usize, stride: usize, into: &mut [f32]) {
        match stride {
            0 => into.fill(self.get(start)),
            1 if into.len() >= 8 => self.load(start, into),
            _ if self.dtype == DType::BF16 => self.gather::<u16>(start, stride, into),
            _ if self.dtype == DType::F32 => self.gather::<f32>(start, stride, into),
            _ if self.dtype == DType::F16 => self.gather_f16(start, stride, into),
            _ => into.iter_mut().enumerate().for_each(|(i, value)| *value = self.get(start + i * stride)),
        }
    }

    fn gather<T: Direct>(&self, start: usize, stride: usize, into: &mut [f32]) {
        let values = &cast_slice::<_, T>(self.bytes)[start..];
        into.iter_mut().enumerate().for_each(|(i, value)| *value = values[i * stride].widen());
    }

    /// Collects the bits first, as f16 widens well only in vectors.
    fn gather_f16(&self, start: usize, stride: usize, into: &mut [f32]) {
        const RUN: usize = 64;
        let values = &cast_slice::<_, u16>(self.bytes)[start..];
        let mut bits = [0; RUN];
        dispatch!(self.level, simd => for (first, into) in (0..).step_by(RUN).zip(into.chunks_mut(RUN)) {
            let bits = &mut bits[..into.len()];
            for (i, bits) in bits.iter_mut().enumerate() {
                *bits = values[(first + i) * stride];
            }
            f16::widen(simd, bits, into);
        });
    }

    /// The values from `start` on, in place if they are f32 and otherwise in `scratch`, whose length they take.
    pub fn read<'s>(&'s self, start: usize, scratch: &'s mut [f32]) -> &'s [f32] {
        if self.dtype == DType::F32 {
            return &cast_slice(self.bytes)[start..][..scratch.len()];
        }
        self.load(start, scratch);
        scratch
    }

    pub fn to_vec(self, start: usize, len: usize) -> Vec<f32> {
        let mut values = vec![0.0; len];
        self.load(start, &mut values);
        values
    }
}

pub(super) struct Output<'a> {
    pub bytes: &'a mut [u8],
    pub dtype: DType,
    pub level: Level,
    overflows: &'a AtomicU32,
}

impl<'a> Output<'a> {
    pub fn new(bytes: &'a mut [u8], dtype: DType, level: Level, overflows: &'a AtomicU32) -> Self {
        Self { bytes, dtype, level, overflows }
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    pub fn as_input(&self) -> Input<'_> {
        Input::new(self.bytes, self.dtype, self.level)
    }

    /// The values from `start` on.
    pub fn tail(&mut self, start: usize) -> Output<'_> {
        Output::new(&mut self.bytes[start * self.dtype.size()..], self.dtype, self.level, self.overflows)
    }

    /// Writes the stored bits of one value.
    #[inline]
    pub fn put(&mut self, at: usize, raw: u32) {
        if self.dtype.is_packed() {
            self.bytes.as_chunks_mut().0[at] = (raw as u16).to_le_bytes();
        } else {
            self.bytes.as_chunks_mut().0[at] = raw.to_le_bytes();
        }
    }

    /// Moves `len` values of the same type, keeping every bit.
    #[inline]
    pub fn copy(&mut self, at: usize, from: &Input, start: usize, len: usize) {
        let size = self.dtype.size();
        self.bytes[at * size..][..len * size].copy_from_slice(&from.bytes[start * size..][..len * size]);
    }

    /// As `copy`, with each side given as its first place and its stride.
    #[inline]
    pub fn copy_strided(
        &mut self,
        [at, stride]: [usize; 2],
        from: &Input,
        [start, step]: [usize; 2],
        len: usize,
    ) {
        match (step, stride) {
            (1, 1) => self.copy(at, from, start, len),
            _ => (0..len).for_each(|i| self.put(at + i * stride, from.raw(start + i * step))),
        }
    }

    /// Rounds `values` and writes them from `at` on.
    pub fn store(&mut self, at: usize, values: &[f32]) {
        let bytes = &mut self.bytes[at * self.dtype.size()..][..values.len() * self.dtype.size()];
        let mut overflows = 0_u32;
        match self.dtype {
            DType::F32 => cast_slice_mut(bytes).copy_from_slice(values),
            DType::U32 | DType::I32 => {
                cast_slice_mut(bytes).iter_mut().zip(values).for_each(|(to, &v)| *to = self.dtype.encode(v))
            }
            DType::F16 => {
                overflows = dispatch!(self.level, simd => f16::narrow(simd, values, cast_slice_mut(bytes)));
            }
            DType::BF16 => dispatch!(self.level, _ => {
                let mut count = 0_u32;
                for (bits, &value) in cast_slice_mut(bytes).iter_mut().zip(values) {
                    let (rounded, overflowed) = u16::narrow(value);
                    (*bits, count) = (rounded, count.wrapping_add(overflowed.into()));
                }
                overflows = count;
            }),
        }
        self.count_overflows(overflows);
    }

    /// A view of other memory, whose overflows count with this one's.
    pub fn beside<'b>(&self, bytes: &'b mut [u8], dtype: DType) -> Output<'b>
    where
        'a: 'b,
    {
        Output::new(bytes, dtype, self.level, self.overflows)
    }

    pub fn count_overflows(&self, count: u32) {
        if count > 0 {
            self.overflows.fetch_add(count, Ordering::Relaxed);
        }
    }

    /// The first `len` values, in chunks.
    pub fn chunks(&mut self, len: usize, chunk: usize) -> impl Iterator<Item = Output<'_>> {
        self.tail(0).into_chunks(0..len, chunk)
    }

    /// A range of the values, in chunks.
    pub fn into_chunks(self, range: std::ops::Range<usize>, chunk: usize) -> impl Iterator<Item = Self> {
        let Self { bytes, dtype, level, overflows } = self;
        let chunks =
            bytes[range.start * dtype.size()..range.end * dtype.size()].chunks_mut(chunk * dtype.size());
        chunks.map(move |bytes| Output { bytes, dtype, level, overflows })
    }

    /// Cuts the first `len` values into chunks, and calls `work` in parallel with each one's start and view.
    pub fn for_chunks(&mut self, len: usize, chunk: usize, work: impl Fn(usize, Output) + Sync) {
        let dtype = self.dtype;
        let level = self.level;
        let overflows = self.overflows;
        let bytes = &mut self.bytes[..len * dtype.size()];
        threads::for_chunks(bytes, chunk.min(len).max(1) * dtype.size(), &|i, bytes| {
            work(i * chunk, Output { bytes, dtype, level, overflows });
        });
    }

    /// Takes this as rows of `stride` values, and cuts their `columns` into strips of `width`. It calls `work` in parallel
    /// with each strip, and its start within those columns.
    pub fn for_strips(
        &mut self,
        stride: usize,
        columns: std::ops::Range<usize>,
        width: usize,
        work: &(dyn Fn(usize, Strip) + Sync),
    ) {
        let size = self.dtype.size();
        let rows = self.len() / stride;
        let like = Output::new(&mut [], self.dtype, self.level, self.overflows);
        // [strips, rows]
        let mut pieces: Vec<&mut [u8]> = Vec::new();
        pieces.resize_with(columns.len().div_ceil(width) * rows, Default::default);
        for (row, bytes) in self.bytes.chunks_mut(stride * size).enumerate() {
            let parts = bytes[columns.start * size..columns.end * size].chunks_mut(width * size);
            pieces[row..].iter_mut().step_by(rows).zip(parts).for_each(|(piece, part)| *piece = part);
        }
        threads::for_chunks(&mut pieces, rows, &|strip, rows| {
            work(strip * width, Strip { like: &like, rows })
        });
    }

    /// Fills the first `len` values in parallel: `compute` gets a block's start, and writes the block as f32.
    pub fn for_blocks(&mut self, len: usize, compute: impl Fn(usize, &mut [f32]) + Sync) {
        self.for_chunks(len, threads::grain(1), |start, mut y| {
            let mut block = [0.0; BLOCK];
            for at in (0..y.len()).step_by(BLOCK) {
                let block = &mut block[..BLOCK.min(y.len() - at)];
                compute(start + at, block);
                y.store(at, block);
            }
        });
    }
}

/// The same columns of each row of an output.
pub(super) struct Strip<'a, 'b> {
    like: &'a Output<'a>,
    rows: &'a mut [&'b mut [u8]],
}

impl Strip<'_, '_> {
    pub fn width(&self) -> usize {
        self.rows[0].len() / self.like.dtype.size()
    }

    pub fn row(&mut self, row: usize) -> Output<'_> {
        self.like.beside(self.rows[row], self.like.dtype)
    }
}
