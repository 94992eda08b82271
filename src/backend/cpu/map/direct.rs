//! Fast ways for a single op on floats of one type, which read and write the tensors where they lie.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::dispatch;

use super::Inputs;
use super::floats::on_floats;
use super::walk::runs;
use crate::backend::cpu::view::{BLOCK, Direct, Input, Output};
use crate::base::DType;
use crate::kernels::{Formula, MapOp, Source, Walk};

/// From this many values on, a function of one 16-bit tensor is faster as a table of all its results.
const TABLE_FROM: u32 = 1 << 19;

#[derive(Clone, Copy)]
enum Operand<'a> {
    /// A tensor, and its slot in the walk.
    Tensor(Input<'a>, usize),
    Number(f32),
}

pub(super) struct Op<'a> {
    op: MapOp,
    p: &'a Walk,
    operands: [Operand<'a>; 3],
    /// The result for each bit pattern of the first operand.
    table: Option<Box<[u16; 1 << 16]>>,
}

impl<'a> Op<'a> {
    /// The formula's op, if its rows are long and each tensor either advances along them or is constant.
    pub fn of(formula: &Formula, p: &'a Walk, inputs: &Inputs<'a>, dtype: DType) -> Option<Self> {
        use MapOp::{Cos, Exp, Gelu, GeluTanh, Log, Pow, Sigmoid, Silu, Sin, Tanh};
        let term =
            formula.only().filter(|term| term.domain.is_float() && dtype.is_float() && p.lens[0] >= 64)?;
        let mut operands = [Operand::Number(0.0); 3];
        for (operand, source) in operands.iter_mut().zip(term.sources.into_iter().flatten()) {
            *operand = match source {
                Source::Input(slot) => {
                    let slot = usize::from(slot);
                    Operand::Tensor(
                        inputs[slot].filter(|x| x.dtype == dtype && p.strides[slot][0] <= 1)?,
                        slot,
                    )
                }
                Source::Number(number) => Operand::Number(f32::from_bits(p.numbers[usize::from(number)])),
                Source::Term(_) => return None,
            };
        }
        let is_costly =
            matches!(term.op, Cos | Exp | Gelu | GeluTanh | Log | Pow | Sigmoid | Silu | Sin | Tanh);
        let table = match operands {
            [Operand::Tensor(x, 0), Operand::Number(b), _]
                if is_costly && dtype.is_packed() && p.len >= TABLE_FROM && p.strides[0][0] == 1 =>
            {
                Some(tabulate(term.op, x, b))
            }
            _ => None,
        };
        Some(Self { op: term.op, p, operands, table })
    }

    /// Fills `y` with the results from `start` on, or gives false if there is no fast way after all.
    pub fn fill(&self, start: usize, y: &mut Output) -> bool {
        if self.look_up(start, y) {
            return true;
        }
        let is_held = |operand: &Operand| match *operand {
            Operand::Number(number) => y.dtype.round(number).to_bits() == number.to_bits(),
            Operand::Tensor(..) => true,
        };
        match y.dtype {
            _ if !self.operands.iter().all(is_held) => return false,
            DType::BF16 => self.in_place::<u16>(start, y),
            // In wasm the way through blocks keeps up with bf16, and saves a copy of every op.
            #[cfg(not(target_arch = "wasm32"))]
            DType::F16 => self.in_place::<half::f16>(start, y),
            DType::F32 => self.in_place::<f32>(start, y),
            _ => return false,
        }
        true
    }

    /// False without a table, or if a result is infinite. Only computing it tells whether that is an overflow.
    fn look_up(&self, start: usize, y: &mut Output) -> bool {
        let (Some(table), Operand::Tensor(x, slot)) = (&self.table, self.operands[0]) else { return false };
        let patterns: &[u16] = cast_slice(x.bytes);
        let results: &mut [u16] = cast_slice_mut(y.bytes);
        runs(self.p, slot, start, results.len(), |range, at| {
            for (result, &bits) in results[range].iter_mut().zip(&patterns[at..]) {
                *result = table[usize::from(bits)];
            }
        });
        let infinity = y.dtype.encode(f32::INFINITY) as u16;
        dispatch!(y.level, _ => results.iter().fold(true, |finite, bits| finite & (bits & 0x7fff != infinity)))
    }

    fn in_place<T: Direct>(&self, start: usize, y: &mut Output) {
        let mut constants = self.operands.map(|operand| match operand {
            Operand::Number(number) => [T::narrow(number).0; BLOCK],
            Operand::Tensor(..) => [T::zeroed(); BLOCK],
        });
        let row = self.p.lens[0] as usize;
        let results = cast_slice_mut::<_, T>(y.bytes);
        let mut done = 0;
        let mut overflows = 0;
        while done < results.len() {
            let len = (row - (start + done) % row).min(results.len() - done);
            let mut advancing = [None; 3];
            for (i, operand) in self.operands.iter().enumerate() {
                let Operand::Tensor(x, slot) = *operand else { continue };
                runs(self.p, slot, start + done, 1, |_, at| match self.p.strides[slot][0] {
                    0 => constants[i][..len.min(BLOCK)].fill(cast_slice(x.bytes)[at]),
                    _ => advancing[i] = Some(&cast_slice::<_, T>(x.bytes)[at..]),
                });
            }
            for (at, results) in (0..).step_by(BLOCK).zip(results[done..][..len].chunks_mut(BLOCK)) {
                let operands = [0, 1, 2].map(|i| advancing[i].map_or(&constants[i][..], |x| &x[at..]));
                overflows += on_floats(self.op, y.level, operands, results);
            }
            done += len;
        }
        y.count_overflows(overflows);
    }
}

/// The op's result for each bit pattern of the type of `x`, with `b` as its second operand.
fn tabulate(op: MapOp, x: Input, b: f32) -> Box<[u16; 1 << 16]> {
    let mut table = bytemuck::zeroed_box::<[u16; 1 << 16]>();
    let ignored = Default::default();
    let mut y = Output::new(cast_slice_mut(&mut table[..]), x.dtype, x.level, &ignored);
    let mut values = [0.0; BLOCK];
    let mut results = [0.0; BLOCK];
    let b = [b; BLOCK];
    for first in (0..1 << 16).step_by(BLOCK) {
        let patterns: [u16; BLOCK] = std::array::from_fn(|i| (first + i) as u16);
        Input::new(cast_slice(&patterns), x.dtype, x.level).load(0, &mut values);
        on_floats::<f32>(op, x.level, [&values, &b, &b], &mut results);
        y.store(first, &results);
    }
    table
}
