//! Elementwise formulas. A single op runs on the tensors where they lie if it can, and the rest a block at a time.

mod blocks;
mod direct;
mod floats;
mod walk;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use blocks::Blocks;
use walk::runs;

use super::faults::Log;
use super::threads::grain;
use super::view::{Input, Output};
use crate::kernels::{Formula, MAP_INPUTS, Walk};

type Inputs<'a> = [Option<Input<'a>>; MAP_INPUTS];

pub(super) fn map(formula: &Formula, p: &Walk, inputs: Inputs, mut y: Output, mut log: Log) {
    let len = p.len as usize;
    let step = p.strides[0][0] as usize;
    let moved = inputs[0].filter(|x| formula.is_move_of(x.dtype));
    let fault = AtomicU32::new(0);
    if p.fills == 0 {
        let stride = p.strides[Walk::OUTPUT][0] as usize;
        match moved {
            Some(x) => runs(p, Walk::OUTPUT, 0, len, |range, to| {
                runs(p, 0, range.start, 1, |_, at| y.copy_strided([to, stride], &x, [at, step], range.len()));
            }),
            None => Blocks::new(formula, p, &inputs, &fault).scatter(&mut y),
        }
    } else if let Some(x) = moved {
        y.for_chunks(len, grain(1), |start, mut y| {
            runs(p, 0, start, y.len(), |range, at| {
                y.copy_strided([range.start, 1], &x, [at, step], range.len())
            });
        });
    } else {
        let direct = direct::Op::of(formula, p, &inputs, y.dtype);
        y.for_chunks(len, grain(1), |start, mut y| {
            if !direct.as_ref().is_some_and(|direct| direct.fill(start, &mut y)) {
                Blocks::new(formula, p, &inputs, &fault).fill(start, &mut y);
            }
        });
    }
    if let fault @ 1.. = fault.load(Relaxed) {
        log.report(p.serial, 0, fault);
    }
}
