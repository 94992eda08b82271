//! The CPU back end: bf16 storage, f32 arithmetic in the widest vectors that the processor has.
//!
//! Launches queue as they do on a GPU. A whole batch then runs inside the thread pool, whose workers stay
//! awake between kernels; waking them for each would cost more than a small kernel does.

mod attention;
mod f16;
mod fill;
mod gather;
mod map;
mod math;
mod matmul;
mod matvec;
mod memory;
mod moves;
mod norm;
mod peak;
mod pick;
mod reduce;
mod rope;
mod step;
mod threads;
mod top_k;
mod view;

use std::sync::atomic::{AtomicU32, Ordering};

use attention::{Operands, Unrotated};
use fearless_simd::Level;
use matvec::Fused;
use memory::Memory;
use slab::Slab;
use view::{Input, Output};

use super::{Counters, Cuts, Executor, Range, Reading};
use crate::base::{Error, Result};
use crate::kernels::{BadLookup, BufferId, Call, Kernel, LOGGED_LOOKUPS, Launch, MATVEC_ROWS, Status};

const BATCH_LAUNCHES: usize = 256;

pub(crate) struct Cpu {
    level: (&'static str, Level),
    buffers: Slab<Memory>,
    queue: Vec<Launch>,
    status: Status,
    log: Vec<BadLookup>,
    counters: Counters,
    /// Each launch's time, while profiling.
    timings: Option<Vec<(Kernel, f64)>>,
    destroyed: bool,
}

/// The instruction sets that this processor can run, best first.
fn levels() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    let found = [
        best.as_avx512().map(|simd| ("avx512", Level::Avx512(simd))),
        best.as_avx2().map(|simd| ("avx2", Level::Avx2(simd))),
        best.as_sse4_2().map(|simd| ("sse4.2", Level::Sse4_2(simd))),
    ];
    #[cfg(target_arch = "aarch64")]
    let found = [Some(("neon", best))];
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")))]
    let found = [cfg!(target_feature = "simd128").then_some(("simd128", best))];
    let levels: Vec<_> = found.into_iter().flatten().collect();
    if levels.is_empty() { vec![("baseline", best)] } else { levels }
}

impl Cpu {
    /// `kernel` may name a narrower instruction set than the best.
    pub fn open(kernel: Option<&str>) -> Result<Self> {
        let level = levels().into_iter().find(|level| kernel.is_none_or(|name| name == level.0)).ok_or_else(
            || {
                let expected = format!("one of {} on the CPU", Self::kernels().join(", "));
                Error::argument("kernel", expected, format!("{:?}", kernel.unwrap_or_default()))
            },
        )?;
        let (status, counters) = Default::default();
        Ok(Self {
            level,
            buffers: Slab::new(),
            queue: Vec::new(),
            status,
            log: vec![BadLookup::default(); LOGGED_LOOKUPS as usize],
            counters,
            timings: None,
            destroyed: false,
        })
    }

    pub fn kernels() -> Vec<&'static str> {
        levels().into_iter().map(|level| level.0).collect()
    }

    pub fn name(&self) -> String {
        let threads = threads::count();
        format!("CPU ({}, {threads} thread{})", self.level.0, if threads == 1 { "" } else { "s" })
    }

    pub fn cuts(&self) -> Cuts {
        Cuts {
            matvec_rows: MATVEC_ROWS,
            transposed_matvec_rows: 3,
            decode_keys: 256,
            prompt_keys: 1 << 30,
            reduce_span: 16_384,
        }
    }

    fn check(&self) -> Result<()> {
        if self.destroyed { Err(Error::DeviceLost { reason: "it was destroyed".into() }) } else { Ok(()) }
    }

    fn drain(&mut self) {
        if !self.queue.is_empty() {
            self.counters.submissions += 1;
            self.status.submissions = self.counters.submissions as u32;
            let queue = std::mem::take(&mut self.queue);
            threads::enter(|| queue.iter().for_each(|launch| self.execute(launch)));
        }
    }

    fn execute(&mut self, launch: &Launch) {
        let level = self.level.1;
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
        self.counters.dispatches += 1;
        if let Some((start, timings)) = start.zip(self.timings.as_mut()) {
            timings.push((launch.kernel, start.elapsed().as_secs_f64()));
        }
    }
}

fn call(call: Call<Input, Output>, status: &mut Status, log: &mut [BadLookup]) {
    match call {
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
        Call::Copy { p, x, y } => moves::copy(&p, x, y),
        Call::Fill { op, p, y } => fill::fill(op, &p, y),
        Call::Fold { p, x, y } => moves::fold(&p, x, y),
        Call::Gather { p, x, index, earlier, y } => gather::gather(&p, x, index, earlier, y, status, log),
        Call::LayerNorm { p, x, weight, bias, y } => norm::layer_norm(&p, x, weight, bias, y),
        Call::Map { op, p, a, b, c, y } => map::map(op, &p, [a, b, c], y),
        Call::Matmul { p, a, b, bias, residual, y } => matmul::matmul(&p, a, b, bias, residual, y),
        Call::Matvec { p, a, b, bias, residual, norm, low, up, y } => {
            matvec::matvec(&p, a, b, Fused { bias, residual, norm, update: low.zip(up) }, y);
        }
        Call::Paste { p, x, y } => moves::paste(&p, x, y),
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
        Call::ScatterAdd { p, x, index, y } => gather::scatter_add(&p, x, index, y, status, log),
        Call::Step { p, gradient, clock, weight, master, first, second } => {
            step::step(&p, gradient, clock, weight, [master, first, second])
        }
        Call::TopK { p, x, values, indices } => top_k::top_k(&p, x, values, indices),
        Call::Unfold { p, x, y } => moves::unfold(&p, x, y),
    }
}

impl Executor for Cpu {
    fn allocate(&mut self, bytes: u64) -> Result<BufferId> {
        self.check()?;
        self.counters.allocations += 1;
        Ok(BufferId(self.buffers.insert(Memory::new(bytes)?)))
    }

    fn free(&mut self, buffer: BufferId) {
        self.drain();
        self.buffers.remove(buffer.0);
    }

    fn write(&mut self, buffer: BufferId, offset: u64, data: &[u8]) -> Result<()> {
        self.flush()?;
        self.buffers[buffer.0].bytes_mut()[offset as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn run(&mut self, launch: &Launch) -> Result<()> {
        self.check()?;
        self.queue.push(*launch);
        match launch.kernel {
            Kernel::Matmul(_) => self.counters.product = ("matmul_cpu", None),
            Kernel::Matvec(_) => self.counters.product = ("matvec_cpu", None),
            _ => {}
        }
        if self.queue.len() == BATCH_LAUNCHES {
            self.drain();
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.check()?;
        self.drain();
        Ok(())
    }

    fn read(&mut self, range: Option<Range>) -> Result<Reading> {
        self.flush()?;
        let data = range.map_or_else(Vec::new, |Range { buffer, offset, bytes }| {
            self.buffers[buffer.0].bytes()[offset as usize..][..bytes as usize].to_vec()
        });
        Ok(Box::pin(std::future::ready(Ok((self.status, data)))))
    }

    fn read_log(&mut self) -> Result<Reading> {
        self.flush()?;
        Ok(Box::pin(std::future::ready(Ok((self.status, bytemuck::cast_slice(&self.log).to_vec())))))
    }

    fn destroy(&mut self) {
        self.destroyed = true;
        self.queue.clear();
    }

    fn counters(&self) -> Counters {
        self.counters
    }

    fn profile(&mut self, on: bool) -> Result<super::Timings> {
        self.flush()?;
        let done = std::mem::replace(&mut self.timings, on.then(Vec::new));
        Ok(Box::pin(std::future::ready(Ok(done.unwrap_or_default()))))
    }
}
