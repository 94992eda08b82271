//! Computes any formula, for any types and strides, on blocks of values that stay in the first-level cache.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytemuck::{cast_slice, cast_slice_mut};

use super::Inputs;
use super::floats::on_floats;
use super::walk::{load, runs};
use crate::backend::cpu::faults::Checked;
use crate::backend::cpu::integers::{cast, on_integers};
use crate::backend::cpu::view::{BLOCK, Input, Output};
use crate::base::DType;
use crate::kernels::{Formula, MapOp, Source, Term, Walk};

pub(super) struct Blocks<'a> {
    formula: &'a Formula,
    p: &'a Walk,
    inputs: &'a Inputs<'a>,
    fault: &'a AtomicU32,
    /// The length of a block.
    width: usize,
    /// A block for each input and then for each term. Floats are held as the bits of an f32.
    values: Vec<u32>,
    /// A block for each operand that is a number or has to be cast.
    operands: Vec<u32>,
}

impl<'a> Blocks<'a> {
    pub fn new(formula: &'a Formula, p: &'a Walk, inputs: &'a Inputs<'a>, fault: &'a AtomicU32) -> Self {
        let width = BLOCK.min(p.len as usize);
        let values = vec![0; width * (inputs.iter().flatten().count() + formula.terms().count())];
        Self { formula, p, inputs, fault, width, values, operands: vec![0; 3 * width] }
    }

    /// Fills `y` with the results from `start` on.
    pub fn fill(mut self, start: usize, y: &mut Output) {
        for at in (0..y.len()).step_by(self.width) {
            let len = self.width.min(y.len() - at);
            self.compute(start + at, len, &mut y.tail(at));
        }
    }

    /// Writes all results to where the walk puts them in `y`.
    pub fn scatter(mut self, y: &mut Output) {
        let p = self.p;
        let stride = p.strides[Walk::OUTPUT][0] as usize;
        let mut stored = vec![0_u32; self.width];
        for start in (0..p.len as usize).step_by(self.width) {
            let len = self.width.min(p.len as usize - start);
            let mut block = y.beside(cast_slice_mut(&mut stored), y.dtype);
            self.compute(start, len, &mut block);
            let block = Input::new(cast_slice(&stored), y.dtype, y.level);
            runs(p, Walk::OUTPUT, start, len, |range, to| {
                y.copy_strided([to, stride], &block, [range.start, 1], range.len());
            });
        }
    }

    /// Stores the `len` results from `start` on at the start of `y`.
    fn compute(&mut self, start: usize, len: usize, y: &mut Output) {
        let mut place = 0;
        for x in self.inputs.iter().flatten() {
            load(self.p, place, x, start, &mut self.values[place * self.width..][..len]);
            place += 1;
        }
        let last = place + self.formula.terms().count() - 1;
        for (place, term) in (place..).zip(self.formula.terms()) {
            self.apply(term, place, len, y);
            let results = &mut self.values[place * self.width..][..len];
            if place == last && term.dtype.is_float() {
                y.store(0, cast_slice(results));
            } else if place == last {
                cast_slice_mut(y.bytes)[..len].copy_from_slice(results);
            } else if term.dtype.is_packed() {
                let mut rounded = y.beside(cast_slice_mut(&mut self.operands), term.dtype);
                rounded.store(0, cast_slice(results));
                rounded.as_input().load(0, cast_slice_mut(results));
            }
        }
    }

    /// Computes a term into the block at `place`, in the domain of its type but not yet rounded.
    fn apply(&mut self, term: &Term, place: usize, len: usize, y: &Output) {
        let or_zero =
            |result: Checked| result.inspect_err(|&fault| self.fault.store(fault, Relaxed)).unwrap_or(0);
        let (earlier, results) = self.values.split_at_mut(place * self.width);
        let results = &mut results[..len];
        let input_count = self.inputs.iter().flatten().count();
        let mut operands: [&[u32]; 3] = [&[]; 3];
        let spares = self.operands.chunks_mut(self.width);
        for ((operand, source), spare) in operands.iter_mut().zip(term.sources).zip(spares) {
            let spare = &mut spare[..len];
            let block = match source {
                Some(Source::Input(input)) => usize::from(input),
                Some(Source::Term(earlier)) => input_count + usize::from(earlier),
                Some(Source::Number(number)) => {
                    spare.fill(self.p.numbers[usize::from(number)]);
                    *operand = spare;
                    continue;
                }
                None => {
                    *operand = spare;
                    continue;
                }
            };
            *operand = &earlier[block * self.width..][..len];
            let of_input = |input: usize| self.inputs[input].map_or(term.domain, |x| x.dtype);
            let dtype = source.and_then(|source| self.formula.type_of(source, of_input));
            if let Some(from) = dtype.map(DType::domain).filter(|&from| from != term.domain) {
                spare
                    .iter_mut()
                    .zip(*operand)
                    .for_each(|(to, &bits)| *to = or_zero(cast(from, term.domain, bits)));
                *operand = spare;
            }
        }

        let [a, b, c] = operands;
        let mut gives = term.gives();
        if term.op == MapOp::Copy {
            results.copy_from_slice(a);
        } else if term.domain.is_float() {
            on_floats::<f32>(term.op, y.level, operands.map(cast_slice), cast_slice_mut(results));
            // A predicate gives zero or one as a float here.
            gives = DType::F32;
        } else {
            for (i, result) in results.iter_mut().enumerate() {
                *result = or_zero(on_integers(term.op, term.domain, [a[i], b[i], c[i]]));
            }
        }
        let to = term.dtype.domain();
        if term.op.is_predicate() && !to.is_float() {
            results.iter_mut().for_each(|bits| *bits = (*bits).min(1));
        } else if gives != to {
            results.iter_mut().for_each(|bits| *bits = or_zero(cast(gives, to, *bits)));
        }
    }
}
