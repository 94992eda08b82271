//! The CPU back end: bf16 storage, f32 arithmetic in the widest vectors that the processor has.
//!
//! Launches queue as they do on a GPU. The queue runs inside the thread pool, whose workers stay awake between
//! kernels; waking them for each would cost more than a small kernel does.

mod attention;
mod coded;
#[cfg(not(target_arch = "wasm32"))]
mod crew;
mod delta;
mod f16;
mod faults;
mod fill;
mod gather;
mod group;
mod integers;
mod machine;
mod map;
mod math;
mod matmul;
mod matvec;
mod memory;
mod norm;
mod peak;
mod pick;
mod queue;
mod reduce;
mod rope;
mod scan;
mod short_conv;
mod softmax;
mod sort;
mod step;
mod threads;
mod top_k;
mod view;
mod windows;

use std::sync::{Arc, MutexGuard};

use fearless_simd::Level;
use machine::{Command, Machine};
use memory::Memory;
use queue::Queue;
use slab::Slab;

use super::{Counters, Cuts, Executor, Range, Reading};
use crate::base::{Error, Result};
use crate::kernels::{BufferId, Kernel, Launch, MATVEC_ROWS};

/// The pool gets commands so many at a time, which lets it work while a slow host, such as Python, records more.
const BATCH_COMMANDS: usize = 64;
/// A larger write waits for the queue, and is then not copied twice.
const QUEUED_WRITE_BYTES: usize = 64 << 10;

pub(crate) struct Cpu {
    level: &'static str,
    ids: Slab<()>,
    batch: Vec<Command>,
    queue: Arc<Queue>,
    counters: Counters,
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
    let found = [best.as_neon().map(|simd| ("neon", Level::Neon(simd)))];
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
        let queue = Queue::new(Machine::new(level.1));
        Ok(Self { level: level.0, ids: Slab::new(), batch: Vec::new(), queue, counters: Counters::default() })
    }

    pub fn kernels() -> Vec<&'static str> {
        levels().into_iter().map(|level| level.0).collect()
    }

    pub fn name(&self) -> String {
        let threads = threads::count();
        format!("CPU ({}, {threads} thread{})", self.level, if threads == 1 { "" } else { "s" })
    }

    pub fn cuts(&self) -> Cuts {
        Cuts {
            matvec_rows: MATVEC_ROWS,
            transposed_matvec_rows: 3,
            decode_keys: 256,
            prompt_keys: 1 << 30,
            reduce_span: 16_384,
            sort_run: 1 << 31,
            decode_workgroups: 0,
            top_k_parts: 1,
        }
    }

    fn record(&mut self, command: Command) -> Result<()> {
        self.queue.check()?;
        self.batch.push(command);
        if self.batch.len() == BATCH_COMMANDS { self.flush() } else { Ok(()) }
    }

    /// The machine, once all earlier work is done.
    fn finished(&mut self) -> Result<MutexGuard<'_, Machine>> {
        self.flush()?;
        let mut machine = self.queue.finished();
        machine.status.submissions = self.counters.submissions as u32;
        self.queue.check().map(|()| machine)
    }
}

impl Executor for Cpu {
    fn allocate(&mut self, bytes: u64) -> Result<BufferId> {
        let memory = Memory::new(bytes)?;
        let id = BufferId(self.ids.insert(()));
        self.counters.allocations += 1;
        self.record(Command::Place(id, memory)).map(|()| id)
    }

    /// It waits, so that the memory has gone back before any more is taken.
    fn free(&mut self, buffer: BufferId) {
        _ = self.flush();
        self.queue.finished().buffers.get_mut(buffer.0).map(std::mem::take);
        self.ids.remove(buffer.0);
    }

    fn write(&mut self, buffer: BufferId, offset: u64, data: &[u8]) -> Result<()> {
        if data.len() <= QUEUED_WRITE_BYTES {
            return self.record(Command::Write(buffer, offset as usize, data.to_vec()));
        }
        self.finished()?.write(buffer, offset as usize, data);
        Ok(())
    }

    #[cfg(not(target_arch = "wasm32"))]
    fn fill(&mut self, buffers: &[(BufferId, usize)], filler: &super::Filler) -> Result<bool> {
        use memory::HUGE_PAGE;

        let mut machine = self.finished()?;
        let mut all: Vec<_> = machine.buffers.iter_mut().map(Some).collect();
        // Each job is one huge page, so that no two threads fault on the same.
        let jobs = buffers.iter().enumerate().flat_map(|(n, &(buffer, len))| {
            let memory = all[buffer.0].take().expect("a buffer is named once");
            let parts = memory.bytes_mut()[..len].chunks_mut(HUGE_PAGE).enumerate();
            parts.map(move |(i, part)| (n, i * HUGE_PAGE, part))
        });
        threads::try_each(jobs, |(n, offset, part)| filler(n, offset, part)).map(|()| true)
    }

    fn run(&mut self, launch: &Launch) -> Result<()> {
        match launch.kernel {
            Kernel::Matmul(_) => self.counters.product = ("matmul_cpu", None),
            Kernel::Matvec(_) => self.counters.product = ("matvec_cpu", None),
            _ => {}
        }
        self.counters.dispatches += 1;
        self.record(Command::Run(*launch))
    }

    fn flush(&mut self) -> Result<()> {
        if !self.batch.is_empty() {
            // Only a model's benchmark asks for this time.
            let start = cfg!(feature = "models").then(web_time::Instant::now);
            self.queue.submit(&mut self.batch);
            self.counters.submit_seconds += start.map_or(0.0, |start| start.elapsed().as_secs_f64());
            self.counters.submissions += 1;
        }
        self.queue.check()
    }

    fn read(&mut self, range: Option<Range>) -> Result<Reading> {
        let machine = self.finished()?;
        let data = range.map_or_else(Vec::new, |Range { buffer, offset, bytes }| {
            machine.buffers[buffer.0].bytes()[offset as usize..][..bytes as usize].to_vec()
        });
        Ok(Box::pin(std::future::ready(Ok((machine.status, data)))))
    }

    fn read_log(&mut self) -> Result<Reading> {
        let machine = self.finished()?;
        Ok(Box::pin(std::future::ready(Ok((machine.status, bytemuck::cast_slice(&machine.log).to_vec())))))
    }

    fn destroy(&mut self) {
        self.queue.lose("it was destroyed");
    }

    fn counters(&self) -> Counters {
        self.counters
    }

    fn profile(&mut self, on: bool) -> Result<super::Timings> {
        let done = std::mem::replace(&mut self.finished()?.timings, on.then(Vec::new));
        Ok(Box::pin(std::future::ready(Ok(done.unwrap_or_default()))))
    }
}

impl Drop for Cpu {
    fn drop(&mut self) {
        self.destroy();
    }
}
