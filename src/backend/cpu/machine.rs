//! The buffers, and what runs each command on them.

use std::sync::atomic::{AtomicU32, Ordering};

use fearless_simd::Level;

use super::attention::{Operands, Unrotated};
use super::coded::{self, Coded};
use super::faults::Log;
use super::matvec::Fused;
use super::memory::Memory;
use super::view::{Input, Output};
use super::{
    attention, delta, fill, gather, group, map, matmul, matvec, norm, peak, pick, reduce, rope, scan,
    short_conv, softmax, sort, step, top_k, windows,
};
use crate::kernels::{BadLookup, BufferId, Call, Kernel, LOGGED_LOOKUPS, Launch, Status};

#[allow(clippy::large_enum_variant, reason = "nearly all are launches")]
pub(super) enum Command {
    Place(BufferId, Memory),
    /// From an offset on.
    Write(BufferId, usize, Vec<u8>),
    Run(Launch),
}

pub(super) struct Machine {
    level: Level,
    /// By id.
    pub buffers: Vec<Memory>,
    pub status: Status,
    pub log: Vec<BadLookup>,
    /// Each launch's time, while profiling.
    pub timings: Option<Vec<(Kernel, f64)>>,
}

impl Machine {
    pub fn new(level: Level) -> Self {
        let log = vec![BadLookup::default(); LOGGED_LOOKUPS as usize];
        Self { level, buffers: Vec::new(), status: Status::default(), log, timings: None }
    }

    pub fn obey(&mut self, command: Command) {
        match command {
            Command::Place(id, memory) if id.0 == self.buffers.len() => self.buffers.push(memory),
            Command::Place(id, memory) => self.buffers[id.0] = memory,
            Command::Write(id, offset, data) => self.write(id, offset, &data),
            Command::Run(launch) => self.execute(&launch),
        }
    }

    pub fn write(&mut self, id: BufferId, offset: usize, data: &[u8]) {
        self.buffers[id.0].bytes_mut()[offset..][..data.len()].copy_from_slice(data);
    }

    fn execute(&mut self, launch: &Launch) {
        let level = self.level;
        let start = self.timings.is_some().then(web_time::Instant::now);
        let overflows = AtomicU32::new(0);
        // Outputs leave their slots for the while, so that inputs can be borrowed beside them.
        let mut taken =
            launch.outputs.map(|slot| slot.map(|y| (y, std::mem::take(&mut self.buffers[y.buffer.0]))));
        let inputs = launch
            .inputs
            .map(|slot| slot.map(|x| Input::new(self.buffers[x.buffer.0].bytes(), x.dtype, level)));
        let outputs = taken.each_mut().map(|slot| {
            slot.as_mut().map(|(y, memory)| Output::new(memory.bytes_mut(), y.dtype, level, &overflows))
        });
        call(Call::join(launch.kernel, inputs, outputs), &mut self.status, &mut self.log);
        for (y, memory) in taken.into_iter().flatten() {
            self.buffers[y.buffer.0] = memory;
        }
        self.status.overflows = self.status.overflows.wrapping_add(overflows.load(Ordering::Relaxed));
        if let Some((start, timings)) = start.zip(self.timings.as_mut()) {
            timings.push((launch.kernel, start.elapsed().as_secs_f64()));
        }
    }
}

fn call(call: Call<Input, Output>, status: &mut Status, log: &mut [BadLookup]) {
    match call {
        // This drops their code from a build without models.
        Call::DeltaGates { .. }
        | Call::DeltaRule { .. }
        | Call::Group { .. }
        | Call::Pick { .. }
        | Call::Rope { .. }
        | Call::RopeAttention { .. }
        | Call::ShortConv { .. }
            if cfg!(not(feature = "models")) =>
        {
            unreachable!("only models launch these")
        }
        Call::Attention { p, q, keys, values, spans, mask, y, stats } => {
            attention::attention(&Operands { p: &p, q, keys, values, spans, mask }, y, stats);
        }
        Call::AttentionGrad { op, p, q, keys, values, spans, mask, upstream, y } => {
            attention::attention_grad(op, &Operands { p: &p, q, keys, values, spans, mask }, upstream, y);
        }
        Call::AttentionMerge { p, partial, partial_stats, spans, y, stats } => {
            attention::attention_merge(&p, partial, partial_stats, spans, y, stats);
        }
        Call::BeginStep { p, squares, clock } => step::begin_step(&p, squares, clock, status),
        Call::DeltaGates { p, qkv, gates, rates, stretches, y } => {
            delta::delta_gates(&p, qkv, gates, rates, stretches, y)
        }
        Call::DeltaRule { p, qkv, terms, stretches, y, states } => {
            delta::delta_rule(&p, qkv, terms, stretches, y, states)
        }
        Call::Fill { op, p, y } => fill::fill(op, &p, y),
        Call::Fold { p, x, y } => windows::fold(&p, x, y),
        Call::Gather { p, x, index, earlier, y } => {
            gather::gather(&p, x, index, earlier, y, Log { status, log })
        }
        Call::Group { p, choices, places, sources, routes } => {
            group::group(&p, choices, places, sources, routes)
        }
        Call::LayerNorm { p, x, weight, bias, y, stats } => norm::layer_norm(&p, x, weight, bias, y, stats),
        Call::Map { formula, p, x0, x1, x2, x3, x4, x5, y } => {
            map::map(&formula, &p, [x0, x1, x2, x3, x4, x5], y, Log { status, log });
        }
        Call::Matmul { p, a, b, exceptions, bias, residual, routes, y } => {
            matmul::matmul(&p, [a, b], Coded::new(p.code, b, exceptions), routes, [bias, residual], y);
        }
        Call::Matvec { p, a, b, exceptions, bias, residual, norm, low, up, routes, y } => {
            let fused = Fused { bias, residual, norm, update: low.zip(up) };
            matvec::matvec(&p, [a, b], Coded::new(p.code, b, exceptions), routes, fused, y);
        }
        Call::Peak { p, x, y } => peak::peak(&p, x, y),
        Call::Pick { p, values, indices, y } => pick::pick(&p, values, indices, y),
        Call::Reduce { op, p, x, center, origins, y, indices } => {
            reduce::reduce(op, &p, x, center, origins, y, indices)
        }
        Call::RmsNorm { p, x, weight, y } => norm::rms_norm(&p, x, weight, y),
        Call::Rope { p, qkv, table, norms, spans, y, cache } => {
            rope::rope(&p, qkv, table, norms, y, spans.zip(cache))
        }
        Call::RopeAttention { p, qkv, table, norms, spans, y, stats, cache } => {
            attention::rope_attention(&p, Unrotated { qkv, table, norms, spans }, y, stats, cache);
        }
        Call::RowGrad { op, p, x, g, weight, factors, y } => norm::row_grad(op, &p, x, g, weight, factors, y),
        Call::Scan { op, p, x, before, y, totals } => {
            scan::scan(op, &p, x, before, y, totals, Log { status, log })
        }
        Call::Scatter { op, p, x, index, y } => gather::scatter(op, &p, x, index, y, Log { status, log }),
        Call::ShortConv { p, x, weight, bias, stretches, y, states } => {
            short_conv::short_conv(&p, x, weight, bias, stretches, y, states)
        }
        Call::Softmax { log, p, x, y } => softmax::softmax(log, &p, x, y),
        Call::Sort { p, x, order, y } => sort::sort(&p, x, order, y),
        Call::Step { p, gradient, clock, weight, master, first, second } => {
            step::step(&p, gradient, clock, weight, [master, first, second])
        }
        Call::TopK { p, x, origins, values, indices } => top_k::top_k(&p, x, origins, values, indices),
        Call::Unfold { p, x, y } => windows::unfold(&p, x, y),
        Call::Unpack { p, x, exceptions, index, earlier, y } => {
            let x = Coded::new(p.code, x, exceptions).expect("its matrix is compressed");
            coded::unpack(&p, x, index, earlier, y, Log { status, log });
        }
    }
}
